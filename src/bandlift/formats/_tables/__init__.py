"""Tables as people save them: cells, the spectra among them, and safe CSV output."""

from bandlift.formats._tables.cells import read_rows
from bandlift.formats._tables.reading import read_table, read_wavelengths
from bandlift.formats._tables.writing import csv_text, write_csv

__all__ = ["csv_text", "read_rows", "read_table", "read_wavelengths", "write_csv"]
