# MOVED bandlift.formats.frames._saved
from bandlift.formats.frames._saved import CAPTURE_RECORD as CAPTURE_RECORD
from bandlift.formats.frames._saved import CAPTURE_VERSION as CAPTURE_VERSION
from bandlift.formats.frames._saved import CaptureWriter as CaptureWriter
from bandlift.formats.frames._saved import TakenBand as TakenBand
from bandlift.formats.frames._saved import captured_options as captured_options
from bandlift.formats.frames._saved import check_new_capture as check_new_capture
from bandlift.formats.frames._saved import write_simulated_clip as write_simulated_clip
