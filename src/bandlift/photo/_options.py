"""The keywords of `recover`, resolved once for any number of photos."""

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from numpy.typing import ArrayLike

from bandlift._aliases import Floats, PathLike, Rectangle
from bandlift._caveats import gathering
from bandlift.calibration._capture import Capture, FilterSource, PhotoSource, ProfileSource, Setup
from bandlift.calibration._measurement import nominal_sensor
from bandlift.cube import Cube, check_quantity
from bandlift.errors import InputError
from bandlift.formats._cameras import CameraSource
from bandlift.formats._illuminants import IlluminantSource
from bandlift.models._base import Model
from bandlift.models._storage import load_model
from bandlift.sensors._illuminant import standard_illuminant
from bandlift.sensors._sensor import NoiseLevels, Sensor

if TYPE_CHECKING:
    from bandlift.calibration._known.evidence import Evidence
    from bandlift.calibration._known.spots import Spots

_EVIDENCE = ("spots", "coarse", "coarse_points")


class Keywords(TypedDict, total=False):
    """The keywords that every way of recovering a photo takes. `recover` describes them."""

    camera: CameraSource | Sensor | None
    illuminant: IlluminantSource | None
    model: PathLike | Model | None
    filter: FilterSource | None
    white: Rectangle | PhotoSource | None
    white_reflectance: float
    chart: bool | ArrayLike
    chart_reference: PathLike | Cube | None
    chart_layout: tuple[int, int] | None
    profile: "ProfileSource | None"
    white_card: PhotoSource | None
    noise: NoiseLevels | None
    encoding: str | None
    black_level: ArrayLike | None
    white_level: ArrayLike | None
    ir_cut: float | None
    spots: "PathLike | Spots | None"
    coarse: PathLike | Cube | None
    coarse_points: ArrayLike | None
    quantity: str | None
    std: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class Options:
    """What a recovery is told, with every name and file loaded.

    Attributes:
        setup: How the photos were taken, where a capture does not say.
        model: Which spectra are likely.
        evidence: Spots or a coarse cube, if there are any.
        quantity: What to return, ``"reflectance"`` or ``"radiance"``.
        std: Whether to give error bars.
        inputs: The paths and names that were given, which no output may replace.
        caveats: The doubts that reading them raised.
    """

    setup: Setup
    model: Model
    evidence: "Evidence | None"
    quantity: str
    std: bool
    inputs: tuple[PathLike, ...]
    caveats: tuple[str, ...]

    @property
    def wavelengths(self) -> Floats:
        """The bands of the result: a coarse cube's, or else the model's."""
        return ((self.evidence and self.evidence.coarse) or self.model).wavelengths

    def setup_of(self, capture: Capture | None = None) -> Setup:
        """Return how a capture was taken or, given none, any plain photo."""
        setup = self.setup if capture is None else self.setup.of(capture)
        setup.check()
        return _for_radiance(setup) if self.model.quantity == "radiance" else setup

    def check_ahead(self, *, has_raw: bool = False) -> None:
        """Refuse now what would fail on every photo. Raw files bring their own cameras."""
        setup = self.setup_of()
        if setup.card is not None and setup.profile is None:
            setup.open(setup.card)
        if setup.camera is not None or setup.profile is not None or not (has_raw or setup.chart):
            nominal_sensor(setup, self.model.wavelengths).with_noise(setup.noise or 0.0)

    def settings(self) -> dict[str, Any]:
        """Return everything that affects a result, by its keyword."""
        quantity = None if self.quantity == self.model.quantity else self.quantity
        chosen = {"model": self.model, "quantity": quantity, "std": self.std}
        return vars(self.setup) | chosen | ({} if self.evidence is None else vars(self.evidence))


def resolve_options(**keywords: Unpack[Keywords]) -> Options:
    """Load the model, and each camera, illuminant and profile that is named."""
    given: dict[str, Any] = dict(keywords)
    inputs = paths_among(*given.values())
    quantity, std = given.pop("quantity", None), given.pop("std", False)
    check_quantity(quantity)
    model = load_model(given.pop("model", None))
    if (model.quantity, quantity) == ("radiance", "reflectance"):
        raise InputError(_ONLY_RADIANCE)
    measured, evidence = {name: given.pop(name, None) for name in _EVIDENCE}, None
    with gathering() as caveats:
        setup = Setup().updated(**given)
        if any(value is not None for value in measured.values()):
            from bandlift.calibration._known.evidence import load_evidence

            evidence = load_evidence(model, **measured)
    return Options(
        setup=setup,
        model=model,
        evidence=evidence,
        quantity=quantity or model.quantity,
        std=std,
        inputs=inputs,
        caveats=tuple(caveats),
    )


def as_capture(photo: PhotoSource | Capture) -> Capture:
    """Return a capture, or a photo as a capture of which nothing is known."""
    return photo if isinstance(photo, Capture) else Capture(photo)


def paths_among(*values: object) -> tuple[PathLike, ...]:
    """Return those values that may name files."""
    return tuple(value for value in values if isinstance(value, str | os.PathLike))


_ONLY_RADIANCE = (
    "This model was trained on radiance, so it returns radiance and takes no illuminant. "
    "Leave out illuminant and quantity, or use a model of reflectance."
)


def _for_radiance(setup: Setup) -> Setup:
    """The light is part of what is recovered, so a raw file is balanced for the flat E."""
    if setup.profile is not None or setup.chart:
        name = "chart" if setup.chart else "profile"
        raise InputError(
            f"A {name} calibrates reflectance, but this model was trained on radiance. "
            f"Leave out the {name}, or use a model of reflectance."
        )
    if setup.illuminant is not None and setup.illuminant.name != "E":
        raise InputError(_ONLY_RADIANCE)
    return replace(setup, illuminant=standard_illuminant("E"))
