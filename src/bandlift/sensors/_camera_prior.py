# MOVED bandlift.sensors._camera
from bandlift.sensors._camera import _BUMP_CENTRES as _BUMP_CENTRES
from bandlift.sensors._camera import _BUMP_FLOOR as _BUMP_FLOOR
from bandlift.sensors._camera import _BUMP_SHARE as _BUMP_SHARE
from bandlift.sensors._camera import _BUMP_WIDTH as _BUMP_WIDTH
from bandlift.sensors._camera import _COMPONENTS as _COMPONENTS
from bandlift.sensors._camera import GRID as GRID
from bandlift.sensors._camera import CameraPrior as CameraPrior
from bandlift.sensors._camera import bundled_camera_prior as bundled_camera_prior
from bandlift.sensors._camera import fit_camera_prior as fit_camera_prior
