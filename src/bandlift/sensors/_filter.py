# MOVED bandlift.sensors._illuminant
from bandlift.sensors._illuminant import _WIDEST as _WIDEST
from bandlift.sensors._illuminant import band_pass as band_pass
from bandlift.sensors._illuminant import filtered as filtered
