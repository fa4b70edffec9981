"""A clip's images: listing them, finding slips, and reading them as frames of linear values."""

import math
import re
import threading
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property, partial, reduce
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bandlift._aliases import Array, Bytes, Floats, Mask, Rectangle
from bandlift._caveats import caveat
from bandlift._compiled import kernel, read_only, subroutine
from bandlift._limits import check_size
from bandlift._strips import row_spans
from bandlift._wavelengths import TOLERANCE
from bandlift.cube import Cube, Flag
from bandlift.errors import InputError, some_of
from bandlift.formats import BAND_IMAGES
from bandlift.formats._names import images_in, pattern, wavelengths_in
from bandlift.formats._opening import check_readable, decoding, naming
from bandlift.formats._photos import read_stored, read_tiff_by_libvips
from bandlift.formats._photos.colour import TRANSFERS, UNSPECIFIED, Curve, power_curve
from bandlift.formats._photos.photo import upright
from bandlift.formats.containers import MICRO_MANAGER, NPY, TIFF, VIDEO, format_of, open_container
from bandlift.formats.containers.contents import Plane, Variable
from bandlift.formats.containers.tiff import first_image, open_tiff, read_page
from bandlift.formats.containers.video import VideoReader
from bandlift.formats.cubes import cube_files, is_cube, read_cube
from bandlift.formats.cubes._captures import corrected, panel_area, without_dead_pixels
from bandlift.formats.cubes._stored import NoWavelengths
from bandlift.formats.frames._saved import Series, open_series
from bandlift.formats.frames._schedule import Band, Slot, described

_ENCODINGS = {"linear": 8, "srgb": 13, "bt709": 1, "pq": 16, "hlg": 18, "2.2": 4, "2.8": 5}
"""Each one's number in ITU-T H.273. Any other gamma may be given as a number."""

GUESSED_CURVE_ERROR = 0.2
"""The relative error of an assumed curve: BT.709 and sRGB differ this much at half the range."""

LOSS_LAW = (0.482, 0.349, 0.545, 0.776)
"""The gain and the three exponents of `compression_error`, from scripts/fit_video_loss.py."""
_CURVE_STEPS = 2**12  # from black to white, which follows a curve to within a millionth
_BAND_AXES = ("channel", "wavelength", "sample")
_LEAST_COLOUR = 0.02  # of the brightest value: channels that differ by less are one grey image
_CELLS = 4  # along each side of an image's signature
_SLIP_CYCLES = 2  # on each side: more would average out noise, but reach across more motion
_LEAST_EVIDENCE = 2.5
"""For a slip. It leaves a margin over a cut between scenes, which can give 2.2 in a sound clip."""


@dataclass(frozen=True)
class Image:
    """One image in linear values.

    Attributes:
        values: float32 (rows, columns, channels).
        maximum: For counts, the largest that the file can hold. None for other values.
        clipped: The pixels that were at the sensor's maximum, if any is known to be.
        std: The error that rounding on a curve or lossy compression added, shaped as `values`.
    """

    values: Floats
    maximum: int | None = None
    clipped: Mask | None = None
    std: Floats | None = None


@dataclass(frozen=True)
class Decoding:
    """How a clip's stored values become linear ones.

    Attributes:
        bits: The sensor's depth, if known.
        encoding: The name of the transfer curve, or empty while none is known.
        key_frame_bits: After lossy compression, the bits per pixel of an image coded on its own.
        is_colour: Whether its images' channels differ.
        is_split: Whether those channels are taken as three narrow bands.
        is_guessed: Whether a curve was assumed, for want of a tag.
        ceiling: The count at which the sensor clips, if the files state one of their own.
        orientation: How a TIFF's tag says to turn its pages, 1-8.
        is_inverted: Whether a TIFF stores white as zero.
    """

    bits: int | None = None
    encoding: str = "linear"
    key_frame_bits: float | None = None
    is_colour: bool = False
    is_split: bool = False
    is_guessed: bool = False
    ceiling: int | None = None
    orientation: int | None = None
    is_inverted: bool = False

    @property
    def full_scale(self) -> int | None:
        """The count that stands for 1, unless that is the most that the files' type holds."""
        return 2**self.bits - 1 if self.bits else self.ceiling


def transfer_curve(encoding: str) -> Curve:
    """Return the curve that decodes an encoding, which is a name or a gamma."""
    if encoding in _ENCODINGS:
        return TRANSFERS[_ENCODINGS[encoding]]
    if not (re.fullmatch(r"\d(\.\d*)?", encoding) and 1 <= float(encoding) <= 4):
        raise InputError(
            f"The encoding is linear, srgb, bt709, pq, hlg or a gamma of 1 to 4, not {encoding!r}."
        )
    return power_curve(float(encoding))


def decoded(stored: Array, maximum: int | None, how: Decoding, keeps_colour: bool = True) -> Image:
    """Return stored (rows, columns, channels) as linear values, or as their mean over the channels.

    Linear counts stay counts.
    """
    values, clipped = np.ascontiguousarray(stored, np.float32), None
    if white := maximum and (how.full_scale or maximum):
        if (top := stored.max()) > white:
            bits = white.bit_length()
            raise InputError(f"it has a count of {top:.0f}, past {bits} bits. Check the bit depth.")
        if top >= (ceiling := min(how.ceiling or white, white)):
            clipped = reduce(np.logical_or, np.moveaxis(stored >= ceiling, 2, 0))
    if not white or (how.encoding == "linear" and not how.key_frame_bits):
        values = transfer_curve(how.encoding)(values).astype(np.float32, copy=False)
        return Image(values if keeps_colour else _channel_mean(values), maximum, clipped)
    shape = (*values.shape[:2], values.shape[2] if keeps_colour else 1)
    linear, std = np.empty(shape, np.float32), np.zeros(shape, np.float32)
    if how.key_frame_bits:
        std[:] = compression_error(_channel_mean(values, white), how.key_frame_bits)
    counts = read_only(values.reshape(linear.size, -1))
    _linearise(counts, 1 / white, _curve_table(how.encoding), linear.ravel(), std.ravel())
    return Image(linear, None, clipped, std)


def largest_count(values: Array) -> int | None:
    """Return the most that an array of counts can hold, or None for floats."""
    return int(np.iinfo(values.dtype).max) if values.dtype.kind in "iu" else None


@cache
def _curve_table(encoding: str) -> Floats:
    """Return a curve as the (intercept, slope) of short lines, because powers are slow to compute.

    It runs from -1 to 1, since video's colours can fall below black. Its end lines go on beyond.
    """
    points = np.linspace(-1, 1, 2 * _CURVE_STEPS + 1)
    heights = transfer_curve(encoding)(points)
    slopes = np.diff(heights) * _CURVE_STEPS
    return np.column_stack([heights[:-1] - slopes * points[:-1], slopes])


@subroutine
def _line_at(value: float) -> Any:
    """Return a row of `_curve_table`. Unsigned, it spares Numba's test for a negative index."""
    return np.uint32(min(max((value + 1.0) * _CURVE_STEPS, 0.0), 2.0 * _CURVE_STEPS - 1))


@kernel
def _linearise(counts: Floats, scale: float, table: Floats, means: Floats, std: Floats) -> None:
    """Average a curve over each row of counts, whose `std` gains the error of rounding.

    That `std` is of the encoded 0-1 values on entry, and of the linear ones on return.
    """
    for row in range(len(counts)):
        total, slope, error = 0.0, 0.0, math.sqrt(std[row] ** 2 + scale**2 / 12)
        # Most curves are flat at black, so the slope is taken at least one error above it.
        lowest = _line_at(error)
        for channel in range(counts.shape[1]):
            value = counts[row, channel] * scale
            own = _line_at(value)
            total += table[own, 0] + table[own, 1] * value
            slope += table[max(own, lowest), 1]
        means[row], std[row] = total / counts.shape[1], error * slope / counts.shape[1]


def _channel_mean(values: Floats, white: float = 1) -> Floats:
    """Return (rows, columns, 1), over white. NumPy's `mean` is slow along so short an axis."""
    channels = values.shape[2]
    total = values if channels == 1 else (values @ np.ones(channels, np.float32))[..., None]
    return np.asarray(total / (channels * white))


def compression_error(
    signal: Floats, key_frame_bits: float, law: tuple[float, ...] = LOSS_LAW
) -> Floats:
    """Return the likely error of a lossy codec in a grey (rows, columns, 1) image of 0-1.

    It grows with the detail about a pixel, and with the detail of the whole image that the codec
    had to fit into its bits.
    """
    import cv2

    gain, nearby, overall, rate = law
    grey = signal[..., 0].astype(np.float32, copy=False)
    fine = grey - cv2.blur(grey, (3, 3))
    detail = np.sqrt(np.abs(cv2.blur(fine * fine, (9, 9)))) + 1 / 1024
    factor = gain * float(detail.mean()) ** overall / key_frame_bits**rate
    return np.asarray(factor * cv2.pow(detail, nearby))[..., None]  # quicker than NumPy's power


@dataclass(frozen=True)
class Recording:
    """Every image of a clip, in the order of capture.

    Attributes:
        pages: None holds the place of an image that was not taken, or was lost.
        channels: How many images a time point has, if the files have a channel axis.
        decoding: What its files record of how to decode it.
        sidecars: Files that describe the images.
    """

    pages: list[Plane | None]
    channels: int | None = None
    decoding: Decoding = field(default=Decoding(encoding=""))
    sidecars: tuple[Path, ...] = ()

    @property
    def present(self) -> list[Plane]:
        """The images that exist."""
        return [page for page in self.pages if page]

    @property
    def files(self) -> list[Path]:
        """The files that hold them, in order."""
        return list(dict.fromkeys(page.path for page in self.present))


def list_images(
    clip: Path, excluded: Collection[Path], select: Mapping[str, int], *, has_colour_camera: bool
) -> Recording:
    """Return the images of a stack, a video, or a folder of images or stacks."""
    if (kind := format_of(clip)) in (TIFF, MICRO_MANAGER, VIDEO):
        return _list_stack(clip, select)
    if kind is NPY:
        return _list_npy(clip, has_colour_camera)
    files = image_series(clip, excluded)
    if not files or files[0].suffix.lower() not in BAND_IMAGES:
        raise InputError(
            f"{clip} is {'not a clip' if files else 'empty: it has no frame 0'}. Name a folder of "
            "cubes or of images, a TIFF or NPY stack, or a video."
        )
    is_tiff = files[0].suffix.lower() in TIFF.suffixes
    parts = (_list_stack(file, select) if is_tiff else Recording([Plane(file)]) for file in files)
    first = next(parts)
    if len(files) == 1 or len(first.files) > 1:  # One file of an OME-TIFF set lists them all.
        return first
    check_one_series(files)
    named = wavelengths_in([file.stem for file in files])
    stacks = [
        [page and replace(page, wavelength=page.wavelength or nm) for page in part.pages]
        for part, nm in zip([first, *parts], named, strict=True)
    ]
    is_stack_per_band = None not in named and len(set(named)) == len(files)
    if is_stack_per_band and min(map(len, stacks)) == max(map(len, stacks)) > 1:
        pages = [page for timepoint in zip(*stacks, strict=True) for page in timepoint]
        return replace(first, pages=pages, channels=len(files))
    return replace(first, pages=[page for stack in stacks for page in stack])


def image_series(clip: Path, excluded: Collection[Path] = ()) -> list[Path]:
    """Return a folder's images in natural order, or the one file that is the clip."""
    images = images_in(clip) if clip.is_dir() else [clip]
    return without_strays([p for p in images if not excluded or p.resolve() not in excluded])


def check_one_series(files: Sequence[Path]) -> None:
    """Refuse files whose names differ in words, as those give no order of capture."""
    for file in files:
        if pattern(file.name) != pattern(files[0].name):
            raise InputError(
                f"{file} is not named like {files[0].name}, so their order is unclear. Move it "
                "out of the folder, or name each image in a file column of the schedule."
            )


def without_strays(paths: list[Path]) -> list[Path]:
    """Leave out a preview or a reference image that lies among a numbered series."""
    has_series = len({pattern(path.name) for path in paths}) < len(paths)
    return [path for path in paths if not has_series or re.search(r"\d", path.stem)]


def _list_stack(path: Path, select: Mapping[str, int]) -> Recording:
    """List a TIFF, an acquisition or a video by time point, and within that by band."""
    with open_container(path) as container:
        first, *_ = variables = container.variables.values()
        kind = first.tags.get("kind")
        if kind not in (None, "ome", "imagej") and len(_images_of(first)[1]) < 2:
            # Plain pages run on from one series to the next.
            parts = (v.selected(select, path) for v in variables if not v.tags["page"].is_reduced)
            plain = (page for part in parts for page in _images_of(part)[0].flat)
            return Recording(_if_telling(sorted(plain, key=lambda page: page.number)))
        stack = first_image(container, select, path) if kind else first.selected(select, path)
    pages, axes = _images_of(stack)
    others = [axis for axis in axes if axis not in ("time", "", *_BAND_AXES)]
    # ImageJ calls any axis z until it is told otherwise, and other programs are as loose.
    if len(axes) > 2 or "position" in axes or (others and not kind):
        example = next(iter(others), "channel")
        raise InputError(
            f"{path} has the axes {stack.described()}, and a clip has only time and bands. Choose "
            f"an index on the others, as with --select {example}=0 (select= in Python)."
        )
    if not any(pages.flat):
        raise InputError(f"{path} holds none of its images. Copy all of its files again.")
    if len(axes) == 2 and (axes[0] in _BAND_AXES or axes[1] == "time"):
        pages = pages.T
    if len(axes) == 2 and others and not set(axes) & set(_BAND_AXES):
        caveat(f"The {others[0]} axis of {path} is taken as its bands, because it has no channels.")
    curve = TRANSFERS.get(transfer := stack.tag("transfer"))
    encoding = next((name for name in _ENCODINGS if transfer_curve(name) is curve), "")
    if not encoding and transfer not in (None, 0, UNSPECIFIED):
        caveat(f"{path} is tagged with transfer curve {transfer}, which bandlift lacks.")
    decoding = Decoding(stack.tag("bits"), encoding, stack.tag("key_frame_bits"))
    channels = pages.shape[1] if len(axes) == 2 else None
    return Recording(_if_telling(list(pages.flat)), channels, decoding, container.sidecars)


def _if_telling(pages: list[Any]) -> list[Plane | None]:
    """Keep wavelengths only if they tell images apart. One for all is a laser's, or a default."""
    recorded = {page.wavelength for page in pages if page}
    if recorded == {None} or (len(recorded) > 1 and all(recorded)):
        return pages
    return [page and replace(page, wavelength=None) for page in pages]


def _images_of(stack: Variable) -> tuple[Array, list[str]]:
    """Return a page for each grey or colour image, and the axes along which they lie."""
    assert stack.pages is not None
    pages, axes = stack.pages, list(stack.axes[: stack.pages.ndim])
    if "sample" not in stack.axes:
        return pages, axes
    split = by_sample(pages.flat, range(stack.shape[stack.axes.index("sample")]))
    return np.array(split, object).reshape(*pages.shape, -1), [*axes, "sample"]


def _list_npy(path: Path, has_colour_camera: bool) -> Recording:
    """List (images, rows, columns), or time points with their bands on the second or last axis."""
    with open_container(path) as container:
        shape, dtype = (stack := container.variables["data"]).shape, stack.dtype
    if len(shape) not in (3, 4) or dtype.kind not in "fiu" or not all(shape):
        raise InputError(
            f"{path} holds {dtype} shaped {shape}. Save real numbers shaped (images, "
            "rows, columns), or (frames, bands, rows, columns), or (frames, rows, columns, bands)."
        )
    *_, rows, columns = sorted(shape[1:])
    check_size(str(path), rows, columns, 1)
    pages: list[Any] = [Plane(path, number) for number in range(shape[0])]
    if len(shape) == 3 or (has_colour_camera and shape[3] < shape[1]):
        return Recording(pages)
    return Recording(by_sample(pages, range(bands := min(shape[1], shape[3]))), bands)


@dataclass
class ImageReader:
    """Reads pages as linear values. It keeps a video open from one image to the next."""

    decoding: Decoding
    keeps_colour: bool = False
    _videos: dict[tuple[Path, int], VideoReader] = field(default_factory=dict)
    _last: Any = (None,)  # The bands that one image holds are asked for in turn.

    def read(self, page: Plane) -> Image:
        """Return a page. The channels of a colour image are averaged unless they are to be kept."""
        if (last := self._last)[0] != (place := (page.path, page.number, page.offset)):
            self._last = last = place, *self.stored(page)
        _, stored, maximum = last
        if page.sample is not None:
            stored = stored[..., page.sample, None]
        elif stored.shape[2] in (2, 4):
            stored = stored[..., :-1]  # alpha
        return decoded(stored, maximum, self.decoding, self.keeps_colour)

    def stored(self, page: Plane) -> tuple[Array, int | None]:
        """Return (rows, columns, samples) as stored, and for counts the most that it can hold."""
        path, suffix = page.path, page.path.suffix.lower()
        if suffix in VIDEO.suffixes:
            own = path, threading.get_ident()  # A cluster's threads may share one clip.
            return self._videos.setdefault(own, VideoReader(path)).read(page.number)
        if suffix == ".npy":
            with decoding(path, "an array of numbers"):  # Only the band that is used gets read.
                values = np.atleast_3d(np.asarray(np.load(path, mmap_mode="r")[page.number]))
            if page.sample is not None and values.shape[0] <= values.shape[2]:
                values = np.moveaxis(values, 0, 2)
        elif suffix in TIFF.suffixes:
            try:
                values = read_page(page)
            except InputError as error:
                if not isinstance(error.__cause__, ImportError):
                    raise
                values = read_tiff_by_libvips(path, page.number)
            values = upright(values, self.decoding.orientation)
            if self.decoding.is_inverted and (maximum := largest_count(values)):
                values = (self.decoding.ceiling or maximum) - values
        else:
            values = read_stored(path).upright()
        return values, largest_count(values)


def choose_decoding(recording: Recording, encoding: str | None, bits: int | None) -> Decoding:
    """Return how to decode a recording: as asked, else by its tags, else as such files usually are.

    Instruments save linear counts. Lossy video and 8-bit colour are nearly always gamma-encoded.
    """
    pages, stated = recording.present, recording.decoding
    first, suffix = pages[0], pages[0].path.suffix.lower()
    bits, encoding, loss = bits or stated.bits, encoding or stated.encoding, stated.key_frame_bits
    try:
        read, tags = ImageReader(Decoding()).stored, _tags(first.path)
        values, maximum = read(first)
        samples = chain([values], (read(page)[0] for page in pages[1:3]))
        is_colour = first.sample is None and any(map(_has_colour, samples))
    except InputError:  # The frame that needs this image will say what is wrong with it.
        return Decoding(bits, encoding or "linear")
    if suffix in (".jpg", ".jpeg"):
        loss = 8 * first.path.stat().st_size / values[..., 0].size
    is_picture = is_colour and maximum == 255 and suffix != ".npy"
    is_guessed = not encoding and bool(is_picture or (loss and suffix in VIDEO.suffixes))
    if not encoding and (is_picture or suffix in VIDEO.suffixes):
        encoding = "srgb" if is_guessed else "linear"
        caveat(
            f"No transfer curve is known for {first.path.name}, so its values are taken as "
            f"{encoding}. If they are not, give the encoding (--encoding)."
        )
    return Decoding(bits, encoding or "linear", loss, is_colour, is_guessed=is_guessed, **tags)


def _tags(path: Path) -> dict[str, Any]:
    """Return the fields of `Decoding` that a picture's header gives, as for a folder of bands."""
    if path.suffix.lower() not in TIFF.suffixes:
        return {"ceiling": read_stored(path).maximum} if path.suffix.lower() in BAND_IMAGES else {}
    with open_tiff(path) as tiff:
        page, depth = tiff.pages.first, np.max(tiff.pages.first.bitspersample).item()
        return {
            "ceiling": 2**depth - 1 if depth % 8 else None,
            "orientation": page.tags.valueof("Orientation"),
            # ImageJ saves an inverted look-up table that way, over counts that are as measured.
            "is_inverted": page.photometric.name == "MINISWHITE" and not tiff.is_imagej,
        }


def _has_colour(values: Array) -> bool:
    if values.shape[2] < 3:
        return False
    planes = np.moveaxis(values[:: 1 + len(values) // 64, :, :3], 2, 0).astype("f4", order="C")
    return bool(np.nanquantile(np.ptp(planes, axis=0), 0.99) > _LEAST_COLOUR * np.nanmax(planes))


def by_sample(pages: Iterable[Plane | None], samples: Sequence[int] = (2, 1, 0)) -> list[Any]:
    """Return a page for each of some samples of each image: by default its blue, green and red."""
    return [page and replace(page, sample=sample) for page in pages for sample in samples]


def without_slips(pages: list[Plane | None], period: int) -> list[Plane | None]:
    """Return pages whose bands repeat: with None for each lost image, and no doubled one.

    After such a slip, every image would be taken for another band. At each image, the cycles
    before it are compared with those after it, as they are and shifted. Motion, flicker and cuts
    spoil all those comparisons alike. Only a slip makes a shifted one the best by far.
    """
    reader, margin = ImageReader(Decoding()), _SLIP_CYCLES * period
    unknown = np.full(3 * _CELLS**2, np.nan, np.float32)
    signatures = [unknown] * (len(pages) + 2 * margin)
    with suppress(InputError):  # The frame that needs this image will say what is wrong with it.
        for place, page in enumerate(pages):
            signatures[margin + place] = _signature(reader.read(page).values) if page else unknown

    def judged(places: range) -> list[tuple[float, int]]:
        spans = row_spans(places, unknown.size * period * (period + 2 * margin))
        runs = (np.array(signatures[span.start : span.stop + 2 * margin - 1]) for span in spans)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # means of nothing
            return [best for run in runs for best in _best_shifts(run, period)]

    pages, shifts, slips = list(pages), judged(range(len(pages))), dict[Plane, str]()
    while (best := max(shifts))[0] > _LEAST_EVIDENCE:
        place, lost = shifts.index(best), best[1]
        if (page := next(filter(None, pages[place:]))) in slips:
            raise InputError(
                f"The bands slip against their cycle near {page}, where images seem to be lost or "
                "doubled. Split the clip there, or list every image in the schedule."
            )
        lost, extra = (lost, 0) if lost <= period / 2 else (0, period - lost)
        slips[page] = f"{lost} lost before {page}" if lost else f"{extra} too many at {page}"
        pages[place : place + extra] = [None] * lost
        signatures[margin + place : margin + place + extra] = [unknown] * lost
        near = range(len(pages))[max(place - margin, 0) : place + lost + margin]
        shifts[near.start : near.stop - lost + extra] = judged(near)
    if slips:
        caveat(
            f"Images slip against the cycle of bands: {some_of(list(slips.values()))}. Later ones "
            "get the bands that they match. To overrule that, list every image in the schedule."
        )
    return pages


def _signature(image: Floats) -> Floats:
    """Return what tells bands apart: the layout, and the histogram with and without its level.

    A pan changes the layout, and flicker the level, but seldom does anything change all three.
    """
    import cv2

    small = cv2.resize(image[..., 0], (8 * _CELLS, 8 * _CELLS), interpolation=cv2.INTER_AREA)
    small = np.sqrt(np.maximum(np.nan_to_num(small, posinf=0), 0))
    level = np.sqrt(np.mean(small**2)) or 1
    layout = small.reshape(_CELLS, 8, _CELLS, 8).mean(axis=(1, 3)).ravel()
    histogram = np.sort(small, axis=None).reshape(_CELLS**2, -1).mean(axis=1)
    return np.concatenate([layout / level, histogram / level, histogram])


def _best_shifts(signatures: Floats, period: int) -> Iterator[tuple[float, int]]:
    """Return the evidence for a slip in the middle of each window, and how many images it skips."""
    window = sliding_window_view(signatures, 2 * _SLIP_CYCLES * period, axis=0).transpose(2, 0, 1)
    sides = window.reshape(2, _SLIP_CYCLES, period, *window.shape[1:])
    before, after = np.nanmean(sides, axis=1)
    changes = after - before[np.add.outer(range(period), range(period)) % period]
    mismatch = np.nanvar(changes, axis=1)  # for each shift, less what all bands share
    # What differs anyway: the cycles of one side, the two sides in all bands alike, and rounding.
    scatter = np.nanmean(np.nanvar(sides - np.nanmean(sides, 2, keepdims=True), 1), (0, 1))
    usual = scatter + np.nanmean(changes, (0, 1)) ** 2 / 2 + 1e-7 * np.nanmean(window**2, 0) + 1e-30
    gain = np.log((mismatch[0] + usual) / (mismatch + usual)).mean(axis=2)
    evidence = np.nan_to_num(gain * np.sqrt(np.isfinite(changes[..., 0]).sum(axis=1)))
    return zip(evidence.max(axis=0).tolist(), evidence.argmax(axis=0).tolist(), strict=True)


# Frames, with their dark, white, exposure and shift undone


_MOST_CLIPPED = 0.1
_SAMPLED_ROWS = 32  # enough for a white frame's typical level, which is taken for every image


@dataclass(frozen=True, eq=False)
class _Reference:
    """One band of a dark or white frame, as it was stored.

    Attributes:
        path: Where it came from.
        exposure: In seconds, if the file records it.
        is_counts: Whether it says that its values are the camera's own counts.
    """

    path: Path
    image: Image
    exposure: float | None = None
    is_counts: bool = False

    def values(self, like: Image, full_scale: int | None) -> Floats:
        """Return it in the units of a frame's image, from a sensor of this full scale."""
        image = self.image
        values, size, own = image.values, like.values.shape, image.values.shape
        if own[:2] != size[:2] or own[2] not in (1, size[2]):
            raise InputError(
                f"it is {size[1]} x {size[0]} pixels, but {self.path} is {own[1]} x {own[0]}, or "
                "has other channels. Record both alike."
            )
        if like.maximum is None:
            is_scaled = image.maximum and not (like.values > 2).any()
            return values / np.float32(full_scale or image.maximum) if is_scaled else values
        if image.maximum:
            return values * np.float32(like.maximum / image.maximum)
        # Floats are either a mean of counts, or counts that were scaled to 0-1.
        is_counts = self.is_counts or np.nanmax(values) > 1
        return values if is_counts else values * np.float32(full_scale or like.maximum)


@dataclass(frozen=True, eq=False, kw_only=True)
class FrameSource(Sequence[Cube]):
    """A clip whose frames are read when indexed. It is picklable.

    Integer images are scaled to 0-1 by their bit depth, and cubes keep their units. Then the dark
    frame is subtracted, exposures are evened out, the white frame divides, and shifts are undone.

    A frame's metadata has ``band_times`` if they are known. A frame of broad bands has their
    ``sensitivities``, with the lamp and the filter in them, and its wavelengths are their centres.

    Attributes:
        capture: For raw mosaic frames, the keywords of their `Capture`, which each frame carries.
        caveats: The doubts that opening it raised.
    """

    frames: tuple[Slot, ...] = field(repr=False)
    table: Path | None = None
    dark: Path | None = None
    white: Path | Rectangle | None = None
    white_reflectance: float = 1.0
    decoding: Decoding = field(default_factory=Decoding)
    cycle: tuple[float, ...] = ()
    sensitivities: Mapping[object, Floats] = field(default_factory=dict, repr=False)
    capture: Mapping[str, Any] = field(default_factory=dict, repr=False)
    select: Mapping[str, int] = field(default_factory=dict)
    sidecars: tuple[Path, ...] = ()
    caveats: tuple[str, ...] = ()

    @property
    def wavelengths(self) -> Floats:
        """Every wavelength of the frames and of their cycle, which a short clip may not finish."""
        grid = np.sort([*(band.wavelength for band in self.first_bands), *self.cycle])
        return np.asarray(grid[np.diff(grid, prepend=-np.inf) >= TOLERANCE])

    @property
    def is_timed(self) -> bool:
        """Whether it is known when each band was taken."""
        return self.frames[0].bands[0].time is not None

    @property
    def times(self) -> Floats:
        """When each frame was taken: the mean of its bands' times, or else its number from 0."""
        steps = self.frames
        if self.is_timed:
            return np.array([np.mean([band.time or 0 for band in step.bands]) for step in steps])
        return np.array([step.number - steps[0].number for step in steps])

    @property
    def dropped(self) -> list[range]:
        """Each run of frame numbers that the files or the schedule skip."""
        numbers = [int(frame.number) for frame in self.frames]
        gaps = [range(before + 1, after) for before, after in pairwise(numbers)]
        return [gap for gap in gaps if gap] if not all(gaps) else []

    @property
    def first_bands(self) -> list[Band]:
        """Each band as it first appears, in the order of capture."""
        return [frame.bands[place] for frame, place in self._debuts.values()]

    def files(self, index: int) -> list[Path]:
        """Return every file that a frame depends on, with the schedule and the references."""
        frames = [self.frames[index]]
        if isinstance(self.white, tuple):
            frames += [frame for frame, _ in self._debuts.values()]
        paths = [page.path for frame in frames for page in frame.pages]
        paths += [file for frame in frames if frame.cube for file in cube_files(frame.cube)]
        for reference in (self.dark, self.white):
            if isinstance(reference, Path):
                is_envi = reference.suffix.lower() == ".hdr"
                paths += cube_files(reference) if is_envi else [reference]
        paths += [f for b in frames[0].bands if b.passband for f in b.passband.files]
        files = []
        for path in dict.fromkeys(filter(None, [*paths, *self.sidecars, self.table])):
            files += sorted(path.rglob("*")) if path.is_dir() else [path]
        return [file for file in files if file.is_file()]

    def __len__(self) -> int:
        return len(self.frames)

    def __iter__(self) -> Iterator[Cube]:
        return map(self._read, range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Cube: ...

    @overload
    def __getitem__(self, index: slice) -> list[Cube]: ...

    def __getitem__(self, index: int | slice) -> Cube | list[Cube]:
        chosen = range(len(self))[index]
        return self._read(chosen) if isinstance(chosen, int) else list(map(self._read, chosen))

    def __getstate__(self) -> dict[str, Any]:
        # What is cached is large, or is an open video, and can be read again.
        return {item.name: getattr(self, item.name) for item in fields(self)}

    @cached_property
    def _debuts(self) -> dict[object, tuple[Slot, int]]:
        """The frame in which each band first appears, and its place there."""
        debuts: dict[object, tuple[Slot, int]] = {}
        for frame in self.frames:
            for place, band in enumerate(frame.bands):
                debuts.setdefault(band.identity, (frame, place))
        return debuts

    @cached_property
    def _reader(self) -> ImageReader:
        keeps_colour = any(len(curves) > 1 for curves in self.sensitivities.values())
        return ImageReader(self.decoding, keeps_colour)

    @cached_property
    def _series(self) -> Series | None:
        return open_series(self.frames[0].path)

    @cached_property
    def _references(self) -> list[dict[object, _Reference]]:
        """The dark and the white frame by `Band.identity`. Each is empty unless it is a file."""
        order = self.first_bands
        if len(set(self.cycle)) > len(order):
            order = list(map(Band, dict.fromkeys(self.cycle)))
        read = partial(_read_reference, order=order, clip=self._reader, select=self.select)
        return [read(path) if isinstance(path, Path) else {} for path in (self.dark, self.white)]

    @cached_property
    def _whites_in_view(self) -> dict[object, Floats]:
        """What the white target reads in each band, before anything can have covered it."""
        readings = {}
        for identity, (frame, place) in self._debuts.items():
            image, band = self._images(frame)[0][place], frame.bands[place]
            readings[identity] = _white_in_view(image, self._black(image, band), self.white, band)
        return readings

    def _read(self, index: int) -> Cube:
        frame, _ = self.frames[index], self._references
        bands, source = frame.bands, str(frame.cube or frame.pages[0])
        with naming(f"Cannot use frame {index} ({source})"):
            images, cube = self._images(frame)
            parts = (self._corrected(frame, place, image) for place, image in enumerate(images))
            planes, errors, marks = zip(*parts, strict=True)
        flags = np.zeros(planes[0].shape[:2], np.uint8)
        for own in (*marks, 0 if cube is None or cube.flags is None else cube.flags):
            flags |= own
        metadata = ({} if cube is None else cube.metadata) | {"source": source}
        metadata.pop("band_times", None)  # Those that are to be used are put back below.
        if self.decoding.is_guessed:
            metadata["relative_error"] = GUESSED_CURVE_ERROR
        if self.white:
            metadata |= {"quantity": "reflectance", "scale": "absolute"}
        wavelengths = np.array([band.wavelength for band in bands])
        if self.sensitivities:
            curves = np.concatenate([self.sensitivities[band.identity] for band in bands])
            wavelengths, metadata["sensitivities"] = described(curves)
        if self.capture:
            metadata["capture"] = self.capture
        if self.is_timed:
            times = np.repeat([band.time or 0 for band in bands], planes[0].shape[2])
            metadata["band_times"] = times[np.argsort(wavelengths)].tolist()
        std = None if errors[0] is None else np.dstack(errors)
        return Cube(np.dstack(planes), wavelengths, std, flags, metadata)

    def _images(self, frame: Slot) -> tuple[list[Image], Cube | None]:
        """Return a frame's bands in the order of its step, and its cube if it is one."""
        bands = frame.bands
        if frame.cube:
            series = None if frame.place is None else self._series
            wavelengths = [band.wavelength for band in bands]
            cube = series.read(frame.place or 0) if series else read_cube(frame.cube, wavelengths)
            return [_band_image(cube, nm, self.decoding) for nm in wavelengths], cube
        images = [self._reader.read(page) for page in frame.pages]
        size = images[0].values.shape
        for page, band, image in zip(frame.pages, bands, images, strict=True):
            rows, columns, channels = image.values.shape
            if (rows, columns) != size[:2]:
                raise InputError(
                    f"{page} is {columns} x {rows} pixels, but the frame's first band is "
                    f"{size[1]} x {size[0]}. Crop all images to one size."
                )
            if band.passband and channels != len(self.sensitivities[band.identity]):
                raise InputError(f"{page} and the camera differ in channels. Check the camera.")
        return images, None

    def _black(self, image: Image, band: Band) -> Floats:
        dark = self._references[0].get(band.identity)
        return dark.values(image, self.decoding.full_scale) if dark else np.zeros(1, np.float32)

    def _corrected(self, frame: Slot, place: int, image: Image) -> tuple[Floats, Any, Bytes]:
        """Return an image's values, their errors if it has any, and its flags."""
        band, full_scale = frame.bands[place], self.decoding.full_scale
        black, white = self._black(image, band), self._references[1].get(band.identity)
        debut, first_place = self._debuts[band.identity]
        exposure = debut.bands[first_place].exposure  # The white reference had this one.
        unit: Any = 1
        if white:
            unit = white.values(image, full_scale) - black
            unit = without_dead_pixels(unit, unit[:: 1 + len(unit) // _SAMPLED_ROWS], white.path)
            if frame.pages and frame.pages[place].exposure == band.exposure:
                exposure = white.exposure or exposure
        elif self.white:
            unit = self._whites_in_view[band.identity]
        else:
            exposure = max(other.exposure or 0 for other in self.first_bands)
            if image.maximum and not frame.cube:
                unit = full_scale or image.maximum
        ratio = band.exposure / exposure if exposure and band.exposure else 1

        def scaled(values: Floats, dark: Any = 0) -> tuple[Floats, Bytes]:
            values = corrected(values, dark, unit, ratio, self.white_reflectance)
            return _unshifted(values, band.shift)

        values, flags = scaled(image.values, black)
        if image.clipped is not None:
            clipped = _unshifted(image.clipped.astype(np.float32), band.shift)[0] > 0.2
            flags = flags | clipped * np.uint8(Flag.CLIPPED)
        return values, None if image.std is None else np.abs(scaled(image.std)[0]), flags


def _band_image(cube: Cube, wavelength: float, how: Decoding) -> Image:
    place = int(np.abs(cube.wavelengths - wavelength).argmin())
    image = decoded(cube.data[..., place, None], largest_count(cube.data), how)
    return image if cube.std is None else replace(image, std=cube.std[..., place, None])


def _read_reference(path: Path, order: list[Band], clip: ImageReader, select: Any) -> Any:
    """Return each band's `_Reference`, from a cube or from images: one for each, or one for all.

    Several whole cycles are averaged band by band. Images are decoded as the `clip` is.
    """
    check_readable(path)
    with suppress(NoWavelengths):  # A stack of images in order passes for a cube.
        if is_cube(path):
            cube = read_cube(path, select=select)
            is_counts = cube.metadata.get("scale") == "counts"
            planes = (cube.data[..., _places(path, cube.wavelengths, band)] for band in order)
            images = (Image(plane.astype(np.float32), largest_count(plane)) for plane in planes)
            pairs = zip(order, images, strict=True)
            return {band.identity: _Reference(path, i, None, is_counts) for band, i in pairs}
    recording = list_images(path, (), select, has_colour_camera=clip.keeps_colour)
    how = choose_decoding(recording, recording.decoding.encoding or clip.decoding.encoding, None)
    how = replace(how, bits=clip.decoding.bits, key_frame_bits=None)
    reader = ImageReader(how, clip.keeps_colour)
    is_split = clip.decoding.is_split and how.is_colour
    pages = by_sample(recording.present) if is_split else recording.present
    if is_split and len(pages) % len(order):
        pages *= len(order) // 3  # One colour image serves every frame of the cycle.
    wavelengths = [page.wavelength or 0 for page in pages]
    if all(wavelengths) and not any(band.passband for band in order):
        groups = [tuple(pages[at] for at in _places(path, wavelengths, band)) for band in order]
    else:
        count = 1 if len(pages) % len(order) else len(order)
        groups = [tuple(pages[place % count :: count]) for place in range(len(order))]
    means = {own: _Reference(path, _mean(reader, own, path), own[0].exposure) for own in {*groups}}
    return {band.identity: means[group] for band, group in zip(order, groups, strict=True)}


def _places(path: Path, wavelengths: Iterable[float], band: Band) -> list[int]:
    places = [at for at, nm in enumerate(wavelengths) if abs(nm - band.wavelength) < TOLERANCE]
    if not places:
        raise InputError(f"{path} has no band at {band.wavelength:g} nm. Record one for each band.")
    return places


def _mean(reader: ImageReader, pages: Sequence[Plane], path: Path) -> Image:
    first = reader.read(pages[0])
    total = first.values.astype(np.float64)
    for image in map(reader.read, pages[1:]):
        if (image.values.shape, image.maximum) != (total.shape, first.maximum):
            raise InputError(f"{path} must hold images of one size and depth. Check it.")
        total += image.values
    return Image((total / len(pages)).astype(np.float32), first.maximum)


def _white_in_view(image: Image, black: Floats, rectangle: Any, band: Band) -> Floats:
    """Return each channel's mean over a white target, above the dark frame."""
    area = panel_area(rectangle, image.values.shape, "the frame")
    where = f"the white reference {','.join(map(str, rectangle))}"
    if image.clipped is not None and image.clipped[area].mean() > _MOST_CLIPPED:
        raise InputError(
            f"{where} is clipped at {band.wavelength:g} nm. Use a grey patch with its "
            "white_reflectance, or a shorter exposure."
        )
    patch = _unshifted(corrected(image.values, black), band.shift)[0][area]
    patch = patch[np.isfinite(patch).all(axis=2)]
    if not len(patch) or np.any((reading := patch.mean(axis=0, dtype=np.float64)) <= 0):
        raise InputError(f"{where} is black at {band.wavelength:g} nm. Choose a lit patch.")
    return np.asarray(reading, np.float32)


def _unshifted(values: Floats, shift: tuple[float, float]) -> tuple[Floats, Bytes]:
    """Move an image back by (x, y) pixels. Its edge is repeated over the gap, which is flagged."""
    if not any(shift):
        return values.astype(np.float32, copy=False), np.zeros((), np.uint8)

    from bandlift.registration._warping import CUBIC, warped

    motion = np.array([[1, 0, shift[0]], [0, 1, shift[1]], [0, 0, 1]], np.float64)
    return warped(values, motion, weights=CUBIC, outside=Flag.UNSEEN)
