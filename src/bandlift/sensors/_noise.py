# MOVED bandlift.sensors._sensor
from bandlift.sensors._sensor import Noise as Noise
