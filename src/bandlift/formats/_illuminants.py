# MOVED bandlift.formats._sensors
from bandlift.formats._sensors import IlluminantSource as IlluminantSource
from bandlift.formats._sensors import load_illuminant as load_illuminant
from bandlift.formats._sensors import read_filter as read_filter
