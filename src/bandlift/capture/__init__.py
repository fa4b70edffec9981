"""Recording a clip with a camera and a tunable filter or wheel, through Micro-Manager."""

from bandlift.capture._rig import Calibration, Rig, calibrate_rig, open_rig
from bandlift.capture._run import Outcome, record

__all__ = ["Calibration", "Outcome", "Rig", "calibrate_rig", "open_rig", "record"]
