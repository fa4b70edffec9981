# MOVED bandlift.formats._sensors
from bandlift.formats._sensors import is_imec_calibration as is_imec_calibration
from bandlift.formats._sensors import read_imec_calibration as read_imec_calibration
