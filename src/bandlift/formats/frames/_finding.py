"""Finding a clip's frames: what kind of files it has, and which of them make each frame."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from bandlift._caveats import caveat
from bandlift.errors import InputError
from bandlift.formats._suffixes import BAND_IMAGES
from bandlift.formats.cubes import cubes_in, is_cube
from bandlift.formats.cubes._bands import wavelength_in
from bandlift.formats.cubes._table import FOLDER, format_to_read
from bandlift.formats.frames import _listing as listing
from bandlift.formats.frames import _matching as matching
from bandlift.formats.frames._matching import StoredFrame
from bandlift.formats.frames._micro_manager import list_micro_manager
from bandlift.formats.frames._pages import Recording
from bandlift.formats.frames._recording import Decoding, choose_decoding, list_images, split_colours
from bandlift.formats.frames._schedule_table import Band, Step
from bandlift.formats.frames.series import Series, open_series


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user said of a clip. The rest are as in `open_frames`.

    Attributes:
        steps: The schedule, which is empty if there is none.
        is_cycle: Whether it is known to be one cycle, and not a log of every image.
        excluded: The dark and white frames, which may lie among the clip's.
    """

    clip: Path
    steps: list[Step]
    first_step: int
    is_cycle: bool
    excluded: set[Path]
    bits: int | None
    encoding: str | None
    has_colour_camera: bool

    @property
    def is_broad(self) -> bool:
        """Whether the schedule has broad bands."""
        return bool(self.steps and self.steps[0].bands[0].passband)

    @property
    def first_file(self) -> str | None:
        """The name of the first image, if the schedule names them."""
        return self.steps[0].bands[0].file if self.steps else None


class Found(NamedTuple):
    """A clip's frames, how to decode them, and the files that describe them."""

    frames: list[StoredFrame]
    decoding: Decoding
    sidecars: tuple[Path, ...] = ()


def is_clip(path: Path) -> bool:
    """Whether a path holds a cube for each frame, as `restore_files` writes, and not one cube."""
    if path.exists() and open_series(path):
        return True
    is_plain_folder = path.is_dir() and format_to_read(path) is FOLDER  # and no Zarr store
    cubes = cubes_in(path) if is_plain_folder else []
    return len(cubes) > 1 or (bool(cubes) and not is_cube(path))


def series_frames(series: Series, request: Request) -> Found:
    """Return the frames of a time series that bandlift wrote."""
    bands = tuple(map(Band, series.wavelengths))
    frames = [
        StoredFrame(matching.with_cube_times(Step(place, bands), own), request.clip, place=place)
        for place, own in enumerate(series.metadata)
    ]
    return Found(frames, Decoding(request.bits, request.encoding or "linear"))


def find_frames(request: Request) -> Found:
    """Return the frames of any other clip."""
    clip, steps = request.clip, request.steps
    recording = None if request.first_file else list_micro_manager(clip)
    if not recording and (cubes := _cubes(request)):
        frames = matching.match_cubes(cubes, steps, request.first_step)
        return Found(frames, Decoding(request.bits, request.encoding or "linear"))
    if request.first_file:
        frames = matching.match_named(clip if clip.is_dir() else clip.parent, steps)
        recording = Recording([page for frame in frames for page in frame.pages])
        decoding = choose_decoding(recording, request.encoding, request.bits)
        _check_colour(decoding, request)
        return Found(frames, decoding)
    return _in_order(
        recording
        or list_images(clip, request.excluded, has_colour_camera=request.has_colour_camera),
        request,
    )


def _cubes(request: Request) -> list[Path]:
    """Return a folder's cubes. A TIFF stack passes for one, unless names or a schedule deny it."""
    if not request.clip.is_dir() or request.is_broad:
        return []
    images = listing.image_series(request.clip, request.excluded)
    if len(images) > 1 and (request.steps or all(wavelength_in(file.stem) for file in images)):
        return []
    named = Path(request.first_file or "")
    if named.parent.name and named.suffix.lower() in BAND_IMAGES:
        return []
    return listing.cube_series(request.clip, request.excluded)


def _in_order(recording: Recording, request: Request) -> Found:
    clip, decoding = request.clip, choose_decoding(recording, request.encoding, request.bits)
    steps = request.steps or matching.steps_from_names(
        [] if recording.channels else recording.files
    )
    if recording.channels and (absent := recording.pages.count(None)):
        caveat(f"{clip.name} lacks {absent:,} of its images. Their bands count as not measured.")
    has_own_bands = request.is_broad or any(page.wavelength for page in recording.present)
    if decoding.is_colour and not has_own_bands and {len(s.bands) for s in steps or ()} == {3}:
        caveat(
            f"Each colour image of {clip.name} is taken as a frame, whose three wavelengths are "
            "blue, green and red from the shortest up. For a colour camera behind narrow filters, "
            "give each image a frame of its own."
        )
        recording, decoding = split_colours(recording), replace(decoding, is_split=True)
        steps = [
            Step(step.number, tuple(sorted(step.bands, key=lambda band: band.wavelength)))
            for step in steps or ()
        ]
    else:
        _check_colour(decoding, request)
    if steps:
        frames = matching.match_in_order(
            recording, steps, request.first_step, is_cycle=request.is_cycle
        )
    elif not (frames := matching.match_by_metadata(recording)):
        raise InputError(
            f"Nothing says which band each image of {clip} shows. Give a schedule, such as "
            "--schedule 450,550/500,600, or a table with the columns frame and wavelength."
        )
    return Found(frames, decoding, recording.sidecars)


def _check_colour(decoding: Decoding, request: Request) -> None:
    if decoding.is_colour and request.is_broad and not request.has_colour_camera:
        raise InputError(
            f"{request.clip} is in colour. Give the camera's spectral sensitivities as camera "
            "(--camera)."
        )
    if decoding.is_colour and not request.is_broad:
        caveat(
            f"{request.clip.name} is in colour, and each image is taken as one narrow band, the "
            "mean of its channels. To use them, name each image's lamp or filter in the schedule."
        )
