"""Reading and writing cubes. Each format has a module, as `_stored` describes."""

from bandlift.formats.cubes._reader import CubeReader, cubes_in, is_cube, open_cube, read_cube
from bandlift.formats.cubes._writer import (
    RowWriter,
    check_companions,
    check_output,
    convert_cube,
    cube_files,
    staged_cube,
    write_cube,
    write_strips,
)

__all__ = [
    "CubeReader",
    "RowWriter",
    "check_companions",
    "check_output",
    "convert_cube",
    "cube_files",
    "cubes_in",
    "is_cube",
    "open_cube",
    "read_cube",
    "staged_cube",
    "write_cube",
    "write_strips",
]
