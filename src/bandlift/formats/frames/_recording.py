"""Listing and reading the images of a clip, whatever holds them."""

import threading
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from bandlift._aliases import Array
from bandlift._caveats import caveat
from bandlift._limits import check_size
from bandlift.errors import InputError
from bandlift.formats._opening import decoding
from bandlift.formats._photos import tiff
from bandlift.formats._photos.opener import read_stored
from bandlift.formats._pictures import read_counts
from bandlift.formats._suffixes import BAND_IMAGES
from bandlift.formats.cubes._bands import wavelength_in
from bandlift.formats.frames._encoding import Image, decoded
from bandlift.formats.frames._listing import check_one_series, image_series
from bandlift.formats.frames._micro_manager import list_micro_manager
from bandlift.formats.frames._pages import Page, Recording
from bandlift.formats.frames._tiff_stack import list_tiff, read_tiff_page
from bandlift.formats.frames._video_file import VIDEO_FILES, VideoReader, list_video

_TIFFS = (".tif", ".tiff", ".btf", ".tf8")
_JPEGS = (".jpg", ".jpeg")
_LEAST_COLOUR = 0.02  # of the brightest value: channels that differ by less are one grey image


def list_images(clip: Path, excluded: Collection[Path], *, has_colour_camera: bool) -> Recording:
    """Return the images of a stack, a video, or a folder of images or stacks."""
    if acquisition := list_micro_manager(clip):
        return acquisition
    suffix = clip.suffix.lower() if clip.is_file() else None
    if suffix in VIDEO_FILES:
        return list_video(clip)
    if suffix == ".npy":
        return _list_npy(clip, has_colour_camera)
    if suffix is not None and suffix not in (*BAND_IMAGES, *_TIFFS):
        raise InputError(
            f"{clip} is not a clip. Name a folder of frames, a TIFF or NPY stack, or a video."
        )
    files = image_series(clip, excluded)
    if not files:
        raise InputError(
            f"The clip {clip} is empty: it has no frame 0. Name a folder of cubes or of images, "
            "a TIFF or NPY stack, or a video."
        )
    first = _list_file(files[0])
    if not first.present:
        raise InputError(f"{files[0]} holds none of its images. Copy all of its files again.")
    if len(files) == 1 or len(first.files) > 1:  # One file of an OME-TIFF set lists them all.
        return first
    check_one_series(files)
    parts = [first, *map(_list_file, files[1:])]
    named = [wavelength_in(file.stem) for file in files]
    stacks = [
        [page and replace(page, wavelength=page.wavelength or nm) for page in part.pages]
        for part, nm in zip(parts, named, strict=True)
    ]
    is_stack_per_band = None not in named and len(set(named)) == len(files)
    if is_stack_per_band and min(map(len, stacks)) == max(map(len, stacks)) > 1:
        pages = [page for timepoint in zip(*stacks, strict=True) for page in timepoint]
        return replace(first, pages=pages, channels=len(files))
    return replace(first, pages=[page for stack in stacks for page in stack])


def _list_file(path: Path) -> Recording:
    return list_tiff(path) if path.suffix.lower() in _TIFFS else Recording([Page(path)])


def _list_npy(path: Path, has_colour_camera: bool) -> Recording:
    """List (images, rows, columns), or time points with their bands on the second or last axis."""
    stack = _npy_stack(path)
    if stack.ndim == 3 or (has_colour_camera and stack.shape[3] < stack.shape[1]):
        return Recording([Page(path, number) for number in range(len(stack))])
    samples = range(min(stack.shape[1], stack.shape[3]))
    pages = (Page(path, number, sample) for number in range(len(stack)) for sample in samples)
    return Recording(list(pages), channels=len(samples))


def _npy_stack(path: Path) -> Array:
    with decoding(path, "an NPY file"):
        stack: Array = np.load(path, mmap_mode="r", allow_pickle=False)
    if stack.ndim not in (3, 4) or stack.dtype.kind not in "fiu" or not stack.size:
        raise InputError(
            f"{path} holds {stack.dtype} shaped {stack.shape}. Save real numbers shaped (images, "
            "rows, columns), or (frames, bands, rows, columns), or (frames, rows, columns, bands)."
        )
    *_, rows, columns = sorted(stack.shape[1:])
    check_size(str(path), rows, columns, 1)
    return stack


@dataclass(frozen=True)
class Decoding:
    """How a recording's stored values become linear ones. The fields are those of `Recording`.

    Attributes:
        is_colour: Whether its images' channels differ.
        is_split: Whether those channels are taken as three narrow bands.
        is_guessed: Whether a curve was assumed, for want of a tag.
    """

    bits: int | None = None
    encoding: str = "linear"
    key_frame_bits: float | None = None
    is_colour: bool = False
    is_split: bool = False
    is_guessed: bool = False


@dataclass
class ImageReader:
    """Reads pages as linear values. It keeps a video open from one image to the next."""

    decoding: Decoding
    keeps_colour: bool = False
    _videos: dict[tuple[Path, int], VideoReader] = field(default_factory=dict)

    def read(self, page: Page) -> Image:
        """Return a page. The channels of a colour image are averaged unless they are to be kept."""
        stored, maximum = self.stored(page)
        if page.sample is not None:
            stored = stored[..., page.sample, None]
        elif stored.shape[2] in (2, 4):
            stored = stored[..., :-1]  # alpha
        how = self.decoding
        image = decoded(
            stored, maximum, bits=how.bits, encoding=how.encoding, key_frame_bits=how.key_frame_bits
        )
        if self.keeps_colour or stored.shape[2] == 1:
            return image
        std = None if image.std is None else image.std.mean(axis=2, keepdims=True)
        return replace(image, values=image.values.mean(axis=2, keepdims=True), std=std)

    def stored(self, page: Page) -> tuple[Array, int | None]:
        """Return (rows, columns, samples) as stored, and for counts the most that it can hold."""
        path, suffix = page.path, page.path.suffix.lower()
        if suffix in VIDEO_FILES:
            own = path, threading.get_ident()  # A cluster's threads may share one clip.
            return self._videos.setdefault(own, VideoReader(path)).read(page.number)
        if suffix == ".npy":
            values = np.atleast_3d(_npy_stack(path)[page.number])
            if page.sample is not None and values.shape[0] <= values.shape[2]:
                values = np.moveaxis(values, 0, 2)
        elif suffix in _TIFFS:
            quick = read_tiff_page(page)
            values = tiff.read_page(path, page.number) if quick is None else quick
        elif self.decoding.is_colour:
            values = read_stored(path).samples
        else:
            values = read_counts(path)[..., None]
        return values, int(np.iinfo(values.dtype).max) if values.dtype.kind in "iu" else None


def choose_decoding(recording: Recording, encoding: str | None, bits: int | None) -> Decoding:
    """Return how to decode a recording: as asked, else by its tags, else as such files usually are.

    Instruments save linear counts. Lossy video and 8-bit colour are nearly always gamma-encoded.
    """
    pages = recording.present
    first, suffix = pages[0], pages[0].path.suffix.lower()
    try:
        reader = ImageReader(Decoding(is_colour=True))
        samples = [reader.stored(page) for page in pages[:3]]
    except InputError:  # The frame that needs this image will say what is wrong with it.
        return Decoding(bits or recording.bits, encoding or "linear")
    is_colour = first.sample is None and any(_has_colour(values) for values, _ in samples)
    values, maximum = samples[0]
    key_frame_bits = recording.key_frame_bits
    if suffix in _JPEGS:
        key_frame_bits = 8 * first.path.stat().st_size / values[..., 0].size
    encoding = encoding or recording.encoding
    is_picture = is_colour and maximum == 255 and suffix != ".npy"
    is_guessed = False
    if encoding is None and (is_picture or suffix in VIDEO_FILES):
        is_guessed = bool(is_picture or key_frame_bits)
        encoding = "srgb" if is_guessed else "linear"
        caveat(
            f"No transfer curve is known for {first.path.name}, so its values are taken as "
            f"{encoding}. If they are not, give the encoding (--encoding)."
        )
    return Decoding(
        bits or recording.bits,
        encoding or "linear",
        key_frame_bits,
        is_colour,
        is_guessed=is_guessed,
    )


def _has_colour(values: Array) -> bool:
    if values.shape[2] < 3:
        return False
    colours = values[..., :3].astype(np.float32)
    return bool(np.nanquantile(np.ptp(colours, axis=2), 0.99) > _LEAST_COLOUR * np.nanmax(colours))


def split_colours(recording: Recording) -> Recording:
    """Return a recording in which the blue, green and red of each image are three pages."""
    pages = [page and replace(page, sample=n) for page in recording.pages for n in (2, 1, 0)]
    return replace(recording, pages=pages, channels=None)
