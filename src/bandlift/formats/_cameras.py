# MOVED bandlift.formats._sensors
from bandlift.formats._sensors import CameraSource as CameraSource
from bandlift.formats._sensors import all_cameras as all_cameras
from bandlift.formats._sensors import find_camera as find_camera
from bandlift.formats._sensors import listed_name as listed_name
from bandlift.formats._sensors import load_camera as load_camera
from bandlift.formats._sensors import measured_cameras as measured_cameras
from bandlift.formats._sensors import names_containing as names_containing
