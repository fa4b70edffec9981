# MOVED bandlift.formats._readings
from bandlift.formats._readings import BRIGHTEST_PER_CENT as BRIGHTEST_PER_CENT
from bandlift.formats._readings import OWN_UNITS as OWN_UNITS
from bandlift.formats._readings import PER_CENT as PER_CENT
from bandlift.formats._readings import Columns as Columns
from bandlift.formats._readings import DataFile as DataFile
from bandlift.formats._readings import Measure as Measure
from bandlift.formats._readings import Readings as Readings
from bandlift.formats._readings import Unclear as Unclear
from bandlift.formats._readings import as_declared as as_declared
from bandlift.formats._readings import is_in_counts as is_in_counts
from bandlift.formats._readings import measure_in as measure_in
from bandlift.formats._readings import ratio as ratio
from bandlift.formats._readings import role_of as role_of
from bandlift.formats._readings import samples_in as samples_in
from bandlift.formats._readings import white_in as white_in
