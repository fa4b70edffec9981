"""A capture: one photo, with what is known of how it was taken."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Corners, PathLike, Rectangle
from bandlift.calibration._sampling import BRIGHTEST_PATCH
from bandlift.cube import Cube, from_xarray
from bandlift.errors import InputError
from bandlift.formats._opening import first_bytes
from bandlift.formats._photos import Photo, open_photo
from bandlift.formats._sensors import (
    CameraSource,
    IlluminantSource,
    load_camera,
    load_illuminant,
    read_filter,
)
from bandlift.mosaic._frames import (
    MosaicSource,
    check_for_mosaic,
    chosen_mosaic,
    load_mosaic,
    open_frame,
)
from bandlift.sensors._camera import Camera, Mosaic
from bandlift.sensors._illuminant import Illuminant, band_pass
from bandlift.sensors._sensor import NoiseLevels, Sensor

if TYPE_CHECKING:
    from bandlift.calibration._profile import Profile

PhotoSource: TypeAlias = PathLike | ArrayLike
ProfileSource: TypeAlias = "PathLike | Profile"
FilterSource: TypeAlias = PathLike | Illuminant | tuple[float, float]


@dataclass(frozen=True, kw_only=True, eq=False)
class Capture:
    """One photo, with what is known of how it was taken.

    A keyword of `recover` applies to each capture that does not set it.

    Attributes:
        photo: A file, or an array (rows, columns, channels). Floats are linear and white-balanced.
            An array (n, channels) is n readings, and gives one column.
        camera: A measured camera's name, a table of spectral sensitivities or a `Camera`, for raw
            or linear data. A `Sensor` stands for both the camera and the illuminant. By default a
            raw file names its own camera, and anything else is sRGB.
        illuminant: A CIE name, a temperature such as ``"2900K"``, a table or an `Illuminant`. By
            default D65, or for a raw file the temperature that fits its white.
        filter: A filter on the lens or the lamp: a table of its transmittance, an `Illuminant`
            that holds it, or a band-pass filter's (centre, width) in nm.
        white: (x, y, width, height) of a neutral reference, which makes the scale absolute. Or a
            photo of one that fills the frame, at the same exposure.
        white_reflectance: That reference's reflectance, or the white card's. By default 1.
        chart: True to find a colour chart in the photo, or its four (x, y) corners. It gives the
            absolute scale, the tone curve, and the illuminant and camera where those are unknown.
        chart_reference: What the chart is: its spectra, CIELAB or XYZ as CGATS, CxF or CSV, or a
            `Cube` with a pixel for each patch. By default the 24-patch ColorChecker.
        chart_layout: Its (rows, columns), where the patches' names do not tell.
        profile: What `calibrate` returned or saved for this camera and illuminant. The scale is
            relative to the exposure of the chart's photo, unless `white` is given too.
        white_card: A photo of a plain card that fills the frame, to even out the light.
        noise: The standard deviation of the noise, where white is 1: one for all channels, or one
            for each. By default it comes from the file; for floats it is zero with up to three
            channels, and estimated with more. Giving it also denoises three channels, which
            otherwise keep their colours exactly.
        encoding: ``"srgb"`` or ``"linear"``, where the file does not say or is wrong.
        black_level: The stored count for no light, in linear data. For a mosaic, also a dark frame.
        white_level: The stored count at which the sensor saturates.
        ir_cut: The cut-off of the camera's infrared filter in nm, if its sensitivities omit it.
        mosaic: The pattern of a raw mosaic frame, as for `demosaic`. By default that of the
            camera's file or the profile, if they have one. False takes the photo as it is.
        mosaic_offset: The (x, y) of that frame's corner on the sensor, if it was cropped.
        time: When it was taken, in seconds, as a frame for `restore`.

    Example:
        >>> import numpy as np
        >>> from bandlift import Capture, recover
        >>> capture = Capture(np.full((4, 6, 3), 0.5), illuminant="A")
        >>> recover(capture).metadata["illuminant"]
        'A'
    """

    photo: PhotoSource = field(kw_only=False, repr=False)
    camera: CameraSource | Sensor | None = None
    illuminant: IlluminantSource | None = None
    filter: FilterSource | None = None
    white: Rectangle | PhotoSource | None = None
    white_reflectance: float | None = None
    chart: bool | ArrayLike | None = None
    chart_reference: PathLike | Cube | None = None
    chart_layout: tuple[int, int] | None = None
    profile: "ProfileSource | None" = None
    white_card: PhotoSource | None = None
    noise: NoiseLevels | None = None
    encoding: str | None = None
    black_level: ArrayLike | None = None
    white_level: ArrayLike | None = None
    ir_cut: float | None = None
    mosaic: MosaicSource | None = None
    mosaic_offset: tuple[int, int] | None = None
    time: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Setup(Capture):
    """A capture with every name and table loaded, so that other processes need not read them.

    With no photo, it holds what any number of captures share.
    """

    photo: PhotoSource = field(default="", kw_only=False, repr=False)
    camera: Camera | Sensor | None = None
    illuminant: Illuminant | None = None
    filter: Illuminant | None = None
    white_reflectance: float = 1.0
    chart: bool | Corners = False
    chart_reference: Path | Cube | None = None
    profile: "Profile | None" = None
    mosaic: Mosaic | Literal[False] | None = None

    def updated(self, **keywords: Any) -> Self:
        """Return it with those keywords of a `Capture` that are not None."""
        given = {name: value for name, value in keywords.items() if value is not None}
        for name, load in _LOADERS.items():
            if name in given:
                given[name] = load(given[name])
        return replace(self, **given)

    def of(self, capture: Capture) -> Self:
        """Return it with a capture's photo, and whatever else that sets for itself."""
        return self.updated(**vars(capture))

    def check(self) -> None:
        """Refuse keywords that contradict each other."""
        if not 0 < self.white_reflectance <= BRIGHTEST_PATCH:
            raise InputError(
                f"white_reflectance is {self.white_reflectance:g}. Give a fraction, such as 0.91."
            )
        card_is_white = self.white_card is not None and not self.chart and self.profile is None
        if self.white is None and self.white_reflectance != 1 and not card_is_white:
            raise InputError("white_reflectance needs the reference's place: give white (--white).")
        if self.chart and self.white is not None:
            raise InputError("A chart sets the white itself. Give chart or white, not both.")
        if self.white_card is not None and self.card is not self.white_card:
            raise InputError("white is a photo, and so is white_card. Give one of them.")
        if not self.chart and (self.chart_reference is not None or self.chart_layout is not None):
            raise InputError(
                "chart_reference and chart_layout describe a chart in the photo. "
                "Give chart (--chart or --chart-corners) as well."
            )
        if isinstance(self.camera, Sensor) and (self.ir_cut, self.filter) != (None, None):
            raise InputError("A Sensor already holds its filters. Leave out ir_cut and filter.")
        if (mosaic := self.pattern) is None and self.mosaic_offset is not None:
            raise InputError("mosaic_offset needs a pattern. Give mosaic (--mosaic) as well.")
        if mosaic is not None and self.channels is not None:
            mosaic.check_channels(self.channels)
        if self.profile is not None:
            for name in ("chart", "camera", "illuminant", "filter", "ir_cut"):
                if (value := getattr(self, name)) is not None and value is not False:
                    raise InputError(
                        "A profile already holds its chart's camera and illuminant. "
                        f"Give profile or {name}, not both."
                    )

    @property
    def white_patch(self) -> Rectangle | None:
        """The place of the neutral reference, if `white` is not a photo."""
        return None if _is_photo(self.white) else cast(Rectangle, self.white)

    @property
    def card(self) -> PhotoSource | None:
        """The photo of a white card, whether it was given as `white` or as `white_card`."""
        return self.white if _is_photo(self.white) else self.white_card

    @property
    def channels(self) -> int | None:
        """How many channels the named camera has, if there is one."""
        if isinstance(self.camera, Sensor):
            return self.camera.channels
        if self.profile is None:
            return None if self.camera is None else len(self.camera.curves)
        # Without this hint a photo of the wrong kind still opens, and gets the better refusal.
        count = len(self.profile.response.white)
        needs_hint = count != 3 or self.encoding == "linear"
        return count if needs_hint and self.profile.camera is not None else None

    def as_image(self, source: Any) -> Any:
        """Return (n, channels) readings as a photo of one column, and anything else as it is."""
        channels = len(self.profile.response.white) if self.profile else self.channels or 3
        with suppress(ValueError):  # rows of unequal length, which `open_photo` refuses
            is_array = isinstance(source, list | tuple) or hasattr(source, "ndim")
            if is_array and np.shape(source)[1:] == (channels,):
                return np.expand_dims(source, 1)
        return source

    @property
    def pattern(self) -> Mosaic | None:
        """The mosaic that was given, or else the camera's or the profile's."""
        return chosen_mosaic(self.mosaic, self.profile or self.camera)

    def open(self, source: PhotoSource, channels: int = 3) -> Photo:
        """Open a photo, or its white card, as linear values. Other `channels` rule out alpha."""
        image = self.as_image(source)
        coding = {name: vars(self)[name] for name in ("encoding", "black_level", "white_level")}
        if self.pattern is not None and (self.mosaic or image is source):  # and not readings
            return open_frame(source, self.pattern, self.mosaic_offset, **coding)
        expected = self.channels or (None if channels == 3 else channels)
        photo = open_photo(image, camera_channels=expected, **coding)
        if self.mosaic is None:
            check_for_mosaic(photo, self.channels)
        return photo


def with_own_profiles(setups: Sequence[Setup]) -> list[Setup]:
    """Deal a profile that was made from several captures out to as many."""
    dealt = []
    for index, setup in enumerate(setups):
        if (profile := setup.profile) is not None and profile.further:
            parts = (replace(profile, further=()), *profile.further)
            if len(parts) != len(setups):
                raise InputError(
                    f"The profile from {profile.source} is for {len(parts)} captures of a scene, "
                    f"not {len(setups)}. Give as many, in the same order (--combine)."
                )
            setup = replace(setup, profile=parts[index])
        dealt.append(setup)
    return dealt


def _chart_choice(chart: ArrayLike) -> bool | Corners:
    """Return what a user says of a chart as whether to search for one, or as its four corners."""
    if isinstance(chart, bool | np.bool_):
        return bool(chart)
    try:
        corners = np.array(chart, float)
    except (TypeError, ValueError):
        corners = np.empty(0)
    if corners.shape not in ((4, 2), (4, 1, 2), (8,)) or not np.isfinite(corners).all():
        raise InputError("chart must be True, to search for it, or its four (x, y) corners.")
    return tuple((x, y) for x, y in corners.reshape(4, 2).tolist())


def _load_profile(source: ProfileSource) -> "Profile":
    from bandlift.calibration._profile import load_profile

    return load_profile(source)


def _is_photo(white: object) -> bool:
    return isinstance(white, Path) or getattr(white, "ndim", 0) > 1


def load_filter(source: FilterSource) -> Illuminant:
    """Return a filter's transmittance. Text such as ``550/40`` is a band-pass filter."""
    if isinstance(source, str) and re.fullmatch(r"\d+(\.\d*)?/\d+(\.\d*)?", source):
        return band_pass(*map(float, source.split("/")))
    if isinstance(source, Illuminant):
        return source
    if isinstance(source, str | os.PathLike):
        return read_filter(Path(source))
    if np.shape(source) != (2,):
        raise InputError("filter must be a table, an Illuminant, or (centre, width) in nm.")
    return band_pass(*source)


def _located(source: Any) -> Any:
    """Return a file's name as a path that a worker in another folder can open."""
    if not isinstance(source, str | os.PathLike):
        return source
    first_bytes(Path(source))
    return Path(source).absolute()


_LOADERS: dict[str, Any] = {
    "camera": lambda camera: camera if isinstance(camera, Sensor) else load_camera(camera),
    "illuminant": load_illuminant,
    "chart": _chart_choice,
    "profile": _load_profile,
    "filter": load_filter,
    "mosaic": load_mosaic,
    "black_level": _located,
    "white": _located,
    "white_card": _located,
    "chart_reference": lambda reference: _located(from_xarray(reference)),
}
