# MOVED bandlift.formats._sheets
from bandlift.formats._sheets import csv_text as csv_text
from bandlift.formats._sheets import read_rows as read_rows
from bandlift.formats._sheets import read_wavelengths as read_wavelengths
from bandlift.formats._sheets import write_csv as write_csv
