"""What a photo of a colour chart says of one camera under one illuminant."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from bandlift._aliases import Floats, PathLike
from bandlift._version import __version__
from bandlift.calibration._known.spectra import KnownSpectra
from bandlift.formats._documents import write_json
from bandlift.sensors._camera import Camera
from bandlift.sensors._illuminant import Illuminant

FORMAT, FORMAT_VERSION = "bandlift profile", 2

TONE_KNOTS = np.linspace(0, 1, 33)
"""Where a tone curve is tabulated: at these square roots of the photo's linear value."""


@dataclass(frozen=True, eq=False)
class Response:
    """The steps from a photo's values to linear ones in which a perfect white is 1, in order.

    Attributes:
        tone: The gain that undoes a tone curve, at each of `TONE_KNOTS`, or None.
        white: What a perfect white then reads, (channels,). The values are divided by it.
        flare: The stray light to take off, where white is 1, (channels,).
        toe: A pixel darker than this loses less of the flare, so that black stays black.
        matrix: Undoes a developed photo's saturation and hue shifts, (3, 3), or None.
    """

    tone: Floats | None
    white: Floats
    flare: Floats
    toe: float
    matrix: Floats | None

    def linearised(self, values: Floats) -> Floats:
        """Return values (..., channels) with the tone curve undone."""
        if self.tone is None:
            return values
        return np.asarray(values * np.interp(np.sqrt(values.clip(0)), TONE_KNOTS, self.tone))

    def corrected(self, linear: Floats) -> Floats:
        """Return linearised values (..., channels) after the other steps."""
        balanced = linear / self.white
        share = (balanced.mean(axis=-1, keepdims=True) / self.toe).clip(0, 1)
        clear = balanced - share * self.flare
        return np.asarray(clear if self.matrix is None else clear @ self.matrix.T)


@dataclass(frozen=True)
class PatchError:
    """How far off a patch's recovered spectrum is, when that patch is left out of the fit.

    Attributes:
        patch: Its name.
        sam: The spectral angle, in degrees.
        rmse: In reflectance.
        ciede2000: The colour difference under the illuminant.
    """

    patch: str
    sam: float
    rmse: float
    ciede2000: float


def mean_errors(errors: Sequence[PatchError]) -> dict[str, float]:
    """Return the mean ``sam``, ``rmse`` and ``ciede2000`` of some patches."""
    return {
        metric: float(np.mean([getattr(error, metric) for error in errors]))
        for metric in ("sam", "rmse", "ciede2000")
    }


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Profile:
    """One camera under one illuminant, as `calibrate` measured it.

    Attributes:
        source: The name of the chart's photo.
        space: That photo's kind: ``"raw"``, ``"linear"`` or ``"srgb"`` (developed).
        body: The make and model in its EXIF.
        camera: The given or estimated sensitivities, or None for sRGB.
        illuminant: The given illuminant, or the one that fitted best.
        response: From the photo's values to the camera's.
        brightness: The mean value of the chart's photo.
        camera_error: What the calibration's own error adds to `std`, as a share of the spectrum.
        errors: For each usable patch, from a fit that left it out.
        corners: The chart's outer (x, y) corners, from its first patch along its first row. There
            are none if the profile comes from spots or a coarse cube.
        warnings: What was amiss with the chart.
        reference: The name of the spectra that the user gave, or None for a ColorChecker's.
        known: The patches' spectra and calibrated readings, which correct the model.
        misfits: How far each patch read from its reference when left out, (patches, channels).
        uncalibrated_errors: The patches' errors with only the lightest as a white reference.
        further: The profiles of further captures, if it was made from several. Its `errors` are
            then those of all the captures together.
        is_colorimetric: Whether the chart's reference held only colours.
    """

    source: str
    space: str
    body: str | None
    camera: Camera | None
    illuminant: Illuminant
    response: Response
    brightness: float
    camera_error: float = 0.0
    errors: tuple[PatchError, ...] = ()
    corners: tuple[tuple[float, float], ...] = ()
    warnings: tuple[str, ...] = ()
    reference: str | None = None
    known: KnownSpectra | None = None
    misfits: Floats | None = None
    uncalibrated_errors: tuple[PatchError, ...] = ()
    further: tuple["Profile", ...] = ()
    is_colorimetric: bool = False

    @property
    def camera_name(self) -> str:
        """What messages call the camera."""
        return "sRGB" if self.camera is None else self.camera.name

    def for_brightness(self, brightness: float) -> "Profile":
        """Return it for a photo of this mean value. A dimmer linear photo has less flare.

        In a developed photo the flare cannot be told from the foot of the tone curve, so it stays.
        """
        response, share = self.response, max(brightness / self.brightness, 1e-6)
        if response.tone is not None or share >= 1:
            return self
        dimmed = replace(response, flare=share * response.flare, toe=share * response.toe)
        return replace(self, response=dimmed)

    def record(self) -> dict[str, Any]:
        """Return what a cube's metadata keeps of it."""
        return {
            "source": self.source,
            "reference": self.reference,
            "corners": [list(corner) for corner in self.corners],
            "left_out": {"patches": len(self.errors), **self.mean_errors()},
            "without": mean_errors(self.uncalibrated_errors) if self.uncalibrated_errors else None,
            "added_error": self.camera_error,
            "warnings": list(self.warnings),
        }

    def mean_errors(self) -> dict[str, float]:
        """Return the mean ``sam``, ``rmse`` and ``ciede2000`` of the left-out patches."""
        return mean_errors(self.errors)

    def describe_errors(self) -> str:
        """Return the mean errors, with and without the calibration, as a sentence or two."""
        layout = "SAM {sam:.1f} degrees, RMSE {rmse:.3f}, CIEDE2000 {ciede2000:.1f}."
        samples = "patches of the chart" if self.corners else "known spectra"
        text = f"On {len(self.errors)} {samples} in {self.source}, each left out of the fit: "
        text += layout.format(**self.mean_errors())
        if self.uncalibrated_errors:
            text += " With a white reference alone: "
            text += layout.format(**mean_errors(self.uncalibrated_errors))
        return text

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the profile as a JSON file that `load_profile` opens."""
        document = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "written_by": __version__,
            "mean_errors": self.mean_errors(),
            **asdict(self),
        }
        plain = json.loads(json.dumps(document, default=np.ndarray.tolist))
        write_json(plain, path, overwrite=overwrite)

    def __repr__(self) -> str:
        return f"<profile of {self.camera_name} under {self.illuminant.name}, from {self.source}>"
