# MOVED bandlift.formats.cubes
from bandlift.formats.cubes import CubeReader as CubeReader
from bandlift.formats.cubes import as_fraction as as_fraction
from bandlift.formats.cubes import cubes_in as cubes_in
from bandlift.formats.cubes import format_to_read as format_to_read
from bandlift.formats.cubes import is_cube as is_cube
from bandlift.formats.cubes import is_part_of_cube as is_part_of_cube
from bandlift.formats.cubes import load_stored as load_stored
from bandlift.formats.cubes import open_cube as open_cube
from bandlift.formats.cubes import read_cube as read_cube
from bandlift.formats.cubes import reading as reading
