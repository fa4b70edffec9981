# MOVED bandlift.formats.cubes._images
from bandlift.formats.cubes._images import files as files
from bandlift.formats.cubes._images import ome_metadata as ome_metadata
from bandlift.formats.cubes._images import read_georeference as read_georeference
from bandlift.formats.cubes._images import tiff_writer as tiff_writer
