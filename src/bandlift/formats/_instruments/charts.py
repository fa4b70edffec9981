# MOVED bandlift.formats._instrument_files
from bandlift.formats._instrument_files import ChartColours as ChartColours
from bandlift.formats._instrument_files import read_cgats as read_cgats
from bandlift.formats._instrument_files import read_colours as read_colours
from bandlift.formats._instrument_files import read_cxf as read_cxf
