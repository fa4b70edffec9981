# MOVED bandlift.sensors._colorimetry
from bandlift.sensors._colorimetry import _LIGHTNESS_SLOPE as _LIGHTNESS_SLOPE
from bandlift.sensors._colorimetry import _SRGB_TO_ICC as _SRGB_TO_ICC
from bandlift.sensors._colorimetry import CIELAB as CIELAB
from bandlift.sensors._colorimetry import ICC_WHITE as ICC_WHITE
from bandlift.sensors._colorimetry import SPACES as SPACES
from bandlift.sensors._colorimetry import SRGB as SRGB
from bandlift.sensors._colorimetry import OutputSpace as OutputSpace
from bandlift.sensors._colorimetry import _decode_lightness as _decode_lightness
from bandlift.sensors._colorimetry import _encode_lightness as _encode_lightness
from bandlift.sensors._colorimetry import _primaries as _primaries
from bandlift.sensors._colorimetry import _with_gamma as _with_gamma
from bandlift.sensors._colorimetry import output_space as output_space
