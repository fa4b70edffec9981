# MOVED bandlift.calibration._assumptions
from bandlift.calibration._assumptions import _GREEN as _GREEN
from bandlift.calibration._assumptions import _TO_RED_OR_BLUE as _TO_RED_OR_BLUE
from bandlift.calibration._assumptions import GREY_ERROR as GREY_ERROR
from bandlift.calibration._assumptions import SATURATION as SATURATION
from bandlift.calibration._assumptions import TONE_FLOOR as TONE_FLOOR
from bandlift.calibration._assumptions import TONE_SLOPE as TONE_SLOPE
from bandlift.calibration._assumptions import WHITE_ERROR as WHITE_ERROR
from bandlift.calibration._assumptions import Allowances as Allowances
from bandlift.calibration._assumptions import Widened as Widened
from bandlift.calibration._assumptions import _typical_level as _typical_level
from bandlift.calibration._assumptions import _widen as _widen
from bandlift.calibration._assumptions import allowances_for as allowances_for
from bandlift.calibration._assumptions import white_tilts as white_tilts
