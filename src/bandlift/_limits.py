"""The largest inputs that bandlift accepts. Readers check a header before they allocate."""

from bandlift.errors import InputError

MAX_PIXELS = 1_000_000_000
MAX_BANDS = 10_000
MAX_TABLE_BYTES = 256 * 2**20


def check_size(name: str, rows: int, columns: int, bands: int) -> None:
    """Refuse an image that is empty or past the limits."""
    if min(rows, columns, bands) < 1:
        raise InputError(
            f"{name} is empty: it has {rows} rows, {columns} columns and {bands} bands. "
            "Export it again."
        )
    if rows * columns > MAX_PIXELS:
        raise InputError(
            f"{name} claims {columns} x {rows} pixels, past the limit of {MAX_PIXELS:,}. "
            "Split it into tiles."
        )
    if bands > MAX_BANDS:
        raise InputError(
            f"{name} claims {bands:,} bands, past the limit of {MAX_BANDS:,}. Bin its bands."
        )
