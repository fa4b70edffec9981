"""A file that lists a sensor's wavelengths."""

from bandlift._aliases import PathLike
from bandlift.errors import InputError
from bandlift.formats._tables.cells import read_rows


def read_wavelengths(path: PathLike) -> list[float]:
    """Return the numbers of a single row or column, after any heading."""
    rows = [[cell for cell in row if cell != ""] for row in read_rows(path)]
    cells = [cell for row in rows for cell in row]
    numbers = [cell for cell in cells if isinstance(cell, float)]
    widths = [count for row in rows if (count := sum(isinstance(cell, float) for cell in row))]
    if not numbers or (len(widths) > 1 and max(widths) > 1) or cells[-len(numbers) :] != numbers:
        raise InputError(f"{path} must hold only wavelengths in nm, in one row or one column.")
    return numbers
