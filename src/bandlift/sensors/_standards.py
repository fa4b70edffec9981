# MOVED bandlift.sensors._illuminant
from bandlift.sensors._illuminant import standard_table as standard_table
