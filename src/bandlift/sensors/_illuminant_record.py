# MOVED bandlift.sensors._matrix
from bandlift.sensors._matrix import _MOST_SAMPLES as _MOST_SAMPLES
from bandlift.sensors._matrix import _is_standard as _is_standard
from bandlift.sensors._matrix import illuminant_record as illuminant_record
from bandlift.sensors._matrix import own_illuminant as own_illuminant
from bandlift.sensors._matrix import recorded_illuminant as recorded_illuminant
from bandlift.sensors._matrix import same_illuminant as same_illuminant
