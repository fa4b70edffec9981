"""A profile: what pairs showed of one camera under one illuminant, and its file."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Floats, PathLike
from bandlift._version import __version__
from bandlift.calibration._pairs import KINDS, Pairs
from bandlift.calibration._response import TONE_KNOTS, Response
from bandlift.errors import InputError
from bandlift.formats._documents import write_text
from bandlift.formats._opening import decoding, first_bytes
from bandlift.sensors._camera import Camera
from bandlift.sensors._camera_prior import GRID
from bandlift.sensors._illuminant import Illuminant
from bandlift.sensors._matrix import band_responses, check_coverage
from bandlift.sensors._mosaic import Mosaic
from bandlift.sensors._sensor import Sensor

FORMAT, FORMAT_VERSION = "bandlift profile", 3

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
    document = {}
    if b"{" in first_bytes(path, 8) and path.stat().st_size <= _MOST_BYTES:
        with decoding(path, "a bandlift profile"):
            document = json.loads(path.read_bytes())
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(
            f"{path} is not a bandlift profile. Make one from a photo of a chart with bandlift "
            "calibrate. ICC and DCP profiles hold no spectral sensitivities."
        )
    with decoding(path, "a bandlift profile"):
        if document["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} was written by a newer bandlift. Upgrade, or calibrate again."
            )
        try:
            return _unpack(document)
        except InputError as error:  # about a camera or an illuminant that the user never gave
            raise ValueError(error) from error


def _unpack(document: dict[str, Any]) -> Profile:
    """Return a profile of any version. The fields that older ones lack take their defaults."""
    camera = None if document["camera"] is None else Camera(**document["camera"])
    channels = 3 if camera is None else len(camera.curves)
    tone, white, flare, matrix = map(document["response"].get, ("tone", "white", "flare", "matrix"))
    if document["space"] not in ("raw", "linear", "srgb") or not document["errors"]:
        raise ValueError("its kind of photo or its errors are missing")
    known = _pairs(document["known"], channels) if document.get("known") else None
    corners, card = document["corners"], document.get("card")
    return Profile(
        source=str(document["source"]),
        space=document["space"],
        body=None if document["body"] is None else str(document["body"]),
        camera=camera,
        illuminant=Illuminant(**document["illuminant"]),
        response=Response(
            tone=None if tone is None else _numbers(tone, TONE_KNOTS.shape, above=0),
            white=_numbers(white, (channels,), above=0),
            flare=_numbers(flare, (channels,)),
            toe=float(_numbers(document["response"]["toe"], (), above=0)),
            matrix=None if matrix is None else _numbers(matrix, (channels, channels)),
        ),
        brightness=float(_numbers(document["brightness"], (), above=0)),
        camera_error=float(_numbers(document["camera_error"], ())),
        errors=_errors(document["errors"]),
        corners=tuple((x, y) for x, y in _numbers(corners, (4, 2)).tolist()) if corners else (),
        warnings=tuple(map(str, document["warnings"])),
        reference=str(document["reference"]) if document.get("reference") else None,
        known=known,
        misfits=None if known is None else _numbers(document["misfits"], known.readings.shape),
        uncalibrated_errors=_errors(document.get("uncalibrated_errors", ())),
        regression_errors=_errors(document.get("regression_errors", ())),
        further=tuple(map(_unpack, document.get("further", ()))),
        is_colorimetric=bool(document.get("is_colorimetric")),
        wavelengths=known.wavelengths if known and document.get("wavelengths") else None,
        units=float(_numbers(document.get("units", 1), (), above=0)),
        card=None if card is None else _numbers(card, (channels,)),
        mosaic=Mosaic.of(**document["mosaic"]) if document.get("mosaic") else None,
    )


def _errors(rows: list[dict[str, Any]]) -> tuple[PatchError, ...]:
    return tuple(
        PatchError(
            str(row["patch"]),
            *np.array([row["sam"], row["rmse"], row["ciede2000"]], float).tolist(),
        )
        for row in rows
    )


def _pairs(stored: dict[str, Any], channels: int) -> Pairs:
    names, wavelengths = list(map(str, stored["names"])), np.array(stored["wavelengths"], float)
    _numbers(np.diff(wavelengths, prepend=0), (len(wavelengths),), above=0)
    spectra = np.array(stored["spectra"], float)  # in which null is a band that was not measured
    _numbers(np.fmax.reduce(spectra, axis=1), (len(names),))
    _numbers(np.nan_to_num(spectra, posinf=np.inf), (len(names), len(wavelengths)))
    if "readings" in stored:  # version 2, which took all pairs for a chart's patches
        readings = _numbers(stored["readings"], (len(names), channels))
        return Pairs.of(KINDS["chart"], names, readings, spectra, wavelengths)
    areas = _numbers(stored["areas"], (len(names), len(stored["areas"][0])), above=-1e-9)
    return Pairs(
        kind=KINDS[stored["kind"][0]],
        names=tuple(names),
        colours=_numbers(stored["colours"], (*areas.shape, channels)),
        areas=areas,
        spectra=spectra,
        wavelengths=wavelengths,
        groups=_numbers(stored["groups"], (len(names),)).astype(int),
        doubt=_numbers(stored["doubt"], (len(names),)),
        shifts=_numbers(stored["shifts"], (len(names), channels)),
    )


def _numbers(values: Any, shape: tuple[int, ...], above: float = -np.inf) -> Floats:
    """Kernels index these arrays unchecked."""
    array = np.array(values, float)
    if array.shape != shape or not np.all(np.isfinite(array) & (array > above)):
        raise ValueError("some of its numbers are missing or impossible")
    return array
