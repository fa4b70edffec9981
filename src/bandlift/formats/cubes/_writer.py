# MOVED bandlift.formats.cubes
from bandlift.formats.cubes import NO_DATA as NO_DATA
from bandlift.formats.cubes import RowWriter as RowWriter
from bandlift.formats.cubes import check_companions as check_companions
from bandlift.formats.cubes import check_output as check_output
from bandlift.formats.cubes import convert_cube as convert_cube
from bandlift.formats.cubes import cube_files as cube_files
from bandlift.formats.cubes import parse_storage as parse_storage
from bandlift.formats.cubes import staged_cube as staged_cube
from bandlift.formats.cubes import write_cube as write_cube
from bandlift.formats.cubes import write_strips as write_strips
