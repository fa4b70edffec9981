"""A profile: what pairs showed of one camera under one illuminant, and its file."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, is_dataclass, replace
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from bandlift._aliases import Floats, PathLike
from bandlift._version import __version__
from bandlift.calibration._pairs import CHART, KINDS, Kind, Pairs
from bandlift.calibration._response import TONE_KNOTS, Response
from bandlift.errors import InputError
from bandlift.formats._opening import decoding, first_bytes
from bandlift.formats._output import write_text
from bandlift.sensors._camera import GRID, Camera, Mosaic
from bandlift.sensors._illuminant import Illuminant
from bandlift.sensors._matrix import band_responses, check_coverage
from bandlift.sensors._sensor import Sensor

FORMAT, FORMAT_VERSION = "bandlift profile", 3
SPACES = {"raw": "a raw file", "linear": "linear data", "srgb": "a developed photo"}

_MOST_BYTES = 2**28


@dataclass(frozen=True)
class PatchError:
    """How far off the recovered spectra of a patch, a row or a photo are, when it is left out.

    Attributes:
        patch: Its name.
        sam: The spectral angle, in degrees.
        rmse: In the units of the spectra.
        ciede2000: The colour difference under the illuminant, or NaN if they have no colour.
    """

    patch: str
    sam: float
    rmse: float
    ciede2000: float


def mean_errors(errors: Sequence[PatchError]) -> dict[str, float]:
    """Return the mean ``sam``, ``rmse`` and, if there is one, ``ciede2000`` of some errors."""
    means = {
        metric: float(np.mean([getattr(error, metric) for error in errors]))
        for metric in ("sam", "rmse", "ciede2000")
    }
    return {metric: mean for metric, mean in means.items() if np.isfinite(mean)}


def _described(errors: Sequence[PatchError]) -> str:
    layouts = {"sam": "SAM {:.1f} degrees", "rmse": "RMSE {:.3g}", "ciede2000": "CIEDE2000 {:.1f}"}
    return ", ".join(layouts[key].format(mean) for key, mean in mean_errors(errors).items())


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Profile:
    """One camera under one illuminant, as `calibrate` measured it.

    Attributes:
        source: The name of the chart's photo, or of the pairs.
        space: That photo's kind: ``"raw"``, ``"linear"`` or ``"srgb"`` (developed).
        body: The make and model in its EXIF.
        camera: The given or estimated sensitivities, or None for sRGB.
        illuminant: The given illuminant, or the one that fitted best.
        response: From the photo's values to the camera's.
        brightness: The mean value of the chart's photo.
        camera_error: What the calibration's own error adds to `std`, as a share of the spectrum.
        errors: For each usable patch, row or photo, from a fit that left it out.
        corners: The chart's outer (x, y) corners, from its first patch along its first row. There
            are none if the profile comes from other pairs.
        warnings: What was amiss with the chart or the pairs.
        reference: The name of the spectra that the user gave, or None for a ColorChecker's.
        known: The measured spectra and their calibrated readings. Unless they are a chart's, they
            correct the model.
        misfits: How far each of those read from its spectrum when left out, (pairs, channels).
        uncalibrated_errors: A chart's errors with only its lightest patch as a white reference.
        regression_errors: The errors of a ridge regression from the readings to the spectra.
        further: The profiles of further captures, if it was made from several. Its `errors` are
            then those of all the captures together.
        is_colorimetric: Whether the chart's reference held only colours.
        wavelengths: The bands of the cubes that it gives, or None for the model's.
        units: What the measured spectra were divided by, if they were not reflectance in 0-1.
        card: What the white card read at the chart, once calibrated, if there was one.
        mosaic: The pattern of the frames that it is for, if they are raw mosaic frames.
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
    known: Pairs | None = None
    misfits: Floats | None = None
    uncalibrated_errors: tuple[PatchError, ...] = ()
    regression_errors: tuple[PatchError, ...] = ()
    further: tuple["Profile", ...] = ()
    is_colorimetric: bool = False
    wavelengths: Floats | None = None
    units: float = 1.0
    card: Floats | None = None
    mosaic: Mosaic | None = None

    @property
    def camera_name(self) -> str:
        """What messages call the camera."""
        return "sRGB" if self.camera is None else self.camera.name

    @property
    def teaches_prior(self) -> bool:
        """Whether it holds spectra of the subject's own kind, which correct the model."""
        return self.known is not None and self.known.kind.teaches_prior

    def sensor(self, wavelengths: Floats | None = None) -> Sensor:
        """Return its white-balanced sensor on some bands, by default the camera's own."""
        own = GRID if self.camera is None else self.camera.wavelengths
        bands = own if wavelengths is None else wavelengths
        if self.camera is None:
            return Sensor.of(None, self.illuminant, bands)
        sensor = Sensor(band_responses(self.camera, self.illuminant, bands), bands).balanced()
        if self.wavelengths is None:  # or else the model need not cover what the camera sees
            check_coverage(self.camera, self.illuminant, bands)
        return sensor

    def for_brightness(self, brightness: float) -> "Profile":
        """Return it for a photo of this mean value. A dimmer linear photo has less flare.

        In a developed photo the flare cannot be told from the foot of the tone curve, so it stays.
        So it does where pairs correct the model, as they were calibrated with all of it.
        """
        response, share = self.response, max(brightness / self.brightness, 1e-6)
        if response.tone is not None or share >= 1 or self.teaches_prior:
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
            "regression": mean_errors(self.regression_errors) if self.regression_errors else None,
            "added_error": self.camera_error,
            "warnings": list(self.warnings),
        }

    def mean_errors(self) -> dict[str, float]:
        """Return the mean ``sam``, ``rmse`` and ``ciede2000`` of what was left out."""
        return mean_errors(self.errors)

    def describe_errors(self) -> str:
        """Return the mean errors, beside those of a simpler method, as a sentence or two."""
        samples = "patches of the chart" if self.corners else "samples"
        text = f"On {len(self.errors)} {samples} in {self.source}, each left out of the fit: "
        text += f"{_described(self.errors)}."
        if self.uncalibrated_errors:
            return f"{text} With a white reference alone: {_described(self.uncalibrated_errors)}."
        if self.regression_errors:
            return f"{text} By plain regression: {_described(self.regression_errors)}."
        return text

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the profile as a JSON file that `load_profile` opens.

        The file holds the measured spectra, so share it only if you may share those.
        """
        document = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "written_by": __version__,
            "mean_errors": self.mean_errors(),
            **asdict(self),
        }
        # Thousands of spectra would take a line for each number, so only the fields are indented.
        text = json.dumps(document, default=np.ndarray.tolist)
        fields = json.loads(text, parse_constant=lambda _: None).items()
        lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in fields)
        write_text(f"{{\n{lines}\n}}\n", path, overwrite=overwrite)

    def __repr__(self) -> str:
        return f"<profile of {self.camera_name} under {self.illuminant.name}, from {self.source}>"


def load_profile(source: PathLike | Profile) -> Profile:
    """Return the profile that `calibrate` saved.

    Args:
        source: The profile's JSON file, or a profile, which is returned as it is.

    Returns:
        A profile for ``recover(photo, profile=profile)``.
    """
    if isinstance(source, Profile):
        return source
    path = Path(source)
    is_json = b"{" in first_bytes(path, 8) and path.stat().st_size <= _MOST_BYTES
    with decoding(path, "a bandlift profile"):
        document = json.loads(path.read_bytes()) if is_json else {}
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise InputError(
                f"{path} is not a bandlift profile. Make one from a photo of a chart with bandlift "
                "calibrate. ICC and DCP profiles hold no spectral sensitivities."
            )
        if document["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} was written by a newer bandlift. Upgrade, or calibrate again."
            )
        try:
            return _checked(_restored(Profile, document))
        except InputError as error:  # about a camera or an illuminant that the user never gave
            raise ValueError(error) from error


def _restored(hint: Any, value: Any) -> Any:
    """Undo `asdict` and JSON, given a value's type. Fields that older files lack take defaults."""
    parts = get_args(hint)
    if type(None) in parts:
        return None if value is None else _restored(parts[0], value)
    if get_origin(hint) is tuple:
        return tuple(_restored(parts[0], each) for each in value)
    if hint in (Camera, Illuminant, Mosaic):  # which check themselves
        return (Mosaic.of if hint is Mosaic else hint)(**value)
    if hint is Kind:
        return KINDS[value[0]]
    if hint is Pairs and "readings" in value:  # version 2, which took all pairs for a chart's
        arrays = (np.array(value[key], float) for key in ("readings", "spectra", "wavelengths"))
        return Pairs.of(CHART, value["names"], *arrays)
    if isinstance(hint, type) and is_dataclass(hint):
        hints = get_type_hints(hint)
        return hint(**{name: _restored(hints[name], value[name]) for name in hints.keys() & value})
    if hint in (str, bool, float):
        return hint(np.nan if value is None else value)
    return np.array(value, float)


def _checked(profile: Profile) -> Profile:
    """Refuse numbers that are missing or impossible, as kernels index these arrays unchecked."""
    response, known = profile.response, profile.known
    channels = 3 if profile.camera is None else len(profile.camera.curves)
    if profile.space not in SPACES or not profile.errors:
        raise ValueError("its kind of photo or its errors are missing")
    _check((3,), [response.toe, profile.brightness, profile.units], above=0)
    _check((), profile.camera_error)
    _check(TONE_KNOTS.shape, response.tone, above=0)
    _check((channels,), response.white, above=0)
    _check((channels,), response.flare, profile.card)
    _check((channels, channels), response.matrix)
    _check((4, 2), profile.corners or None)
    if known is not None:
        count, parts, bands = len(known), known.areas.shape[1], len(known.wavelengths)
        _check((bands,), np.diff(known.wavelengths, prepend=0), profile.wavelengths, above=0)
        # NaN is a band that was not measured, but each spectrum has some that were.
        _check((count, bands), np.nan_to_num(known.spectra, posinf=np.inf))
        _check((count,), np.fmax.reduce(known.spectra, axis=1), known.groups, known.doubt)
        _check((count, parts), known.areas, above=-1e-9)
        _check((count, parts, channels), known.colours)
        _check((count, channels), known.shifts, np.array(profile.misfits, float))
        known = replace(known, places=None, sensor=None)  # which belong to a photo at hand
    return replace(profile, known=known, further=tuple(map(_checked, profile.further)))


def _check(shape: tuple[int, ...], *arrays: Any, above: float = -np.inf) -> None:
    for array in (np.asarray(each) for each in arrays if each is not None):
        if array.shape != shape or not np.all(np.isfinite(array) & (array > above)):
            raise ValueError("some of its numbers are missing or impossible")
