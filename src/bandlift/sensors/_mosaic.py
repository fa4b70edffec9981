# MOVED bandlift.sensors._camera
from bandlift.sensors._camera import WIDEST_PATTERN as WIDEST_PATTERN
from bandlift.sensors._camera import Mosaic as Mosaic
from bandlift.sensors._camera import MosaicCamera as MosaicCamera
