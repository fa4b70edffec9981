"""Reading and writing cubes. `_table` lists the formats, and each has a module."""

from bandlift.formats.cubes._conversion import convert_cube
from bandlift.formats.cubes._listing import cubes_in
from bandlift.formats.cubes._reader import CubeReader, is_cube, open_cube, read_cube
from bandlift.formats.cubes._writer import (
    RowWriter,
    check_companions,
    check_output,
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
