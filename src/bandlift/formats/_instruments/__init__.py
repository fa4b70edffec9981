# MOVED bandlift.formats._instrument_files
