"""Tables as people save them: cells, the spectra among them, and safe CSV output."""

from bandlift.formats._tables.cells import csv_text, read_rows, read_wavelengths, write_csv

__all__ = ["csv_text", "read_rows", "read_wavelengths", "write_csv"]
