"""Everything that a user can say about a photo and its recovery."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Corners, PathLike, Rectangle
from bandlift.cube import check_quantity
from bandlift.errors import InputError
from bandlift.formats._cameras import CameraSource
from bandlift.formats._illuminants import IlluminantSource
from bandlift.models._base import Model
from bandlift.sensors._noise import Noise

if TYPE_CHECKING:
    from bandlift.calibration._profile import Profile

PhotoSource: TypeAlias = PathLike | ArrayLike
ProfileSource: TypeAlias = "PathLike | Profile"


def chart_choice(chart: ArrayLike | None) -> bool | Corners:
    """Return what a user says of a chart as whether to search for one, or as its four corners."""
    if chart is None or isinstance(chart, bool | np.bool_):
        return bool(chart)
    try:
        corners = np.array(chart, float)
    except (TypeError, ValueError):
        corners = np.empty(0)
    if corners.shape not in ((4, 2), (4, 1, 2), (8,)) or not np.isfinite(corners).all():
        raise InputError("chart must be True, to search for it, or its four (x, y) corners.")
    return tuple((x, y) for x, y in corners.reshape(4, 2).tolist())


@dataclass(frozen=True, kw_only=True, eq=False)
class PhotoOptions:
    """The keywords of `recover`, which describes them."""

    camera: CameraSource | None = None
    illuminant: IlluminantSource | None = None
    model: PathLike | Model | None = None
    white: Rectangle | None = None
    white_reflectance: float = 1.0
    chart: bool | Corners = False
    profile: "ProfileSource | None" = None
    white_card: PhotoSource | None = None
    noise: float | Noise | None = None
    encoding: str | None = None
    black_level: ArrayLike | None = None
    white_level: ArrayLike | None = None
    ir_cut: float | None = None
    quantity: str | None = None
    std: bool = False

    def __post_init__(self) -> None:
        check_quantity(self.quantity)
        if not 0 < self.white_reflectance <= 1.2:
            raise InputError(
                f"white_reflectance is {self.white_reflectance:g}. Give a fraction, such as 0.91."
            )
        card_is_white = self.white_card is not None and not self.chart and self.profile is None
        if self.white is None and self.white_reflectance != 1 and not card_is_white:
            raise InputError("white_reflectance needs the reference's place: give white (--white).")
        if self.chart and self.white is not None:
            raise InputError("A chart sets the white itself. Give chart or white, not both.")
        if self.profile is not None:
            for name in ("chart", "camera", "illuminant", "ir_cut"):
                if (value := getattr(self, name)) is not None and value is not False:
                    raise InputError(
                        "A profile already holds its chart's camera and lamp. "
                        f"Give profile or {name}, not both."
                    )
