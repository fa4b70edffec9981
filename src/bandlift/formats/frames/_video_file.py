"""Video files, through PyAV: their tags, the time of each image, and values at their own depth."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array
from bandlift._caveats import caveat
from bandlift._limits import check_size
from bandlift.errors import InputError, require
from bandlift.formats._opening import decoding
from bandlift.formats.containers.contents import Page
from bandlift.formats.frames._encoding import TRANSFERS
from bandlift.formats.frames._pages import Recording

VIDEO_FILES = (".mkv", ".mp4", ".m4v", ".mov", ".avi", ".webm", ".mpg", ".mpeg", ".mts", ".y4m")

# The numbers below are those of ITU-T H.273, as FFmpeg reports them.
_UNSPECIFIED = 2
_LIMITED_RANGE, _FULL_RANGE = 1, 2
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 9: (0.2627, 0.0593), 10: (0.2627, 0.0593)}  # of red and blue
_BT601 = (0.299, 0.114)


def list_video(path: Path) -> Recording:
    """Return the images of a video. It is decoded once, as only that counts them reliably."""
    times, key_sizes, first = [], [], None
    with decoding(path, "a video"), path.open("rb") as file, _container(file, path) as container:
        stream = container.streams.video[0]
        check_size(str(path), stream.height, stream.width, 1)
        stream.thread_type = "AUTO"
        for packet in container.demux(stream):
            key_sizes += [packet.size] if packet.is_keyframe and packet.size else []
            for frame in packet.decode():
                first = first or frame
                times.append(frame.time)
        if first is None:
            raise InputError(f"{path} holds no image that can be decoded. Export it again.")
        is_lossy = stream.codec_context.codec.lossy and stream.codec_context.name != "rawvideo"
    names = {code: name for name, codes in TRANSFERS.items() for code in codes}
    if first.color_trc not in (*names, 0, _UNSPECIFIED):
        caveat(f"{path} is tagged with transfer curve {first.color_trc}, which bandlift lacks.")
    return Recording(
        _with_dropped([Page(path, number, time=time) for number, time in enumerate(times)]),
        encoding=names.get(first.color_trc),
        key_frame_bits=8 * float(np.mean(key_sizes)) / (first.width * first.height)
        if is_lossy and key_sizes
        else None,
    )


class VideoReader:
    """Reads a video's images by number. Going back starts again, as seeking can be inexact."""

    def __init__(self, path: Path) -> None:
        self._path, self._number = path, -1
        self._frames = self._decoded()
        self._frame: Any = None

    def read(self, number: int) -> tuple[Array, int]:
        """Return (rows, columns, 1 or 3) counts, upright, and the count of white."""
        with decoding(self._path, "a video"):
            if number < self._number:
                self._frames, self._number = self._decoded(), -1
            while self._number < number:
                self._frame, self._number = next(self._frames), self._number + 1
            values, maximum = _counts(self._frame)
            return np.rot90(values, round(self._frame.rotation / 90)), maximum

    def _decoded(self) -> Generator[Any, None, None]:
        with self._path.open("rb") as file, _container(file, self._path) as container:
            yield from container.decode(video=0)


def _container(file: Any, path: Path) -> Any:
    av = require("av", extra="video", purpose=f"Reading {path}")
    # A playlist named like a video must not make FFmpeg open other files or addresses.
    return av.open(file, options={"protocol_whitelist": "none"}, metadata_errors="replace")


def _with_dropped(pages: list[Page]) -> list[Page | None]:
    """Hold the place of each image that the clock skips, or later ones would get the wrong band."""
    times = np.array([page.time for page in pages], float)
    if len(pages) < 4 or not np.all(np.diff(times) > 0):
        return [Page(page.path, page.number) for page in pages]
    steps = np.diff(times) / np.median(np.diff(times))
    gaps = np.flatnonzero(steps > 1.5)
    is_steady = np.abs(steps - steps.round()).max() < 0.25 and steps.min() > 0.5
    is_pause = len(gaps) > 1 and np.ptp(np.diff(gaps)) == 0 and gaps[0] < gaps[1] - gaps[0]
    if is_pause and len(steps) - gaps[-1] <= gaps[1] - gaps[0]:  # a rig that rests every cycle
        return list(pages)
    if not is_steady or steps.sum() > 2 * len(steps):
        caveat(f"The images of {pages[0].path} are unevenly timed. None is taken as dropped.")
        return list(pages)
    if len(gaps):
        caveat(
            f"The clock of {pages[0].path} skips {int(steps.round().sum()) - len(steps)} images, "
            f"the first after image {gaps[0]}. They are taken as dropped, with their bands."
        )
    spaced: list[Page | None] = [pages[0]]
    for page, step in zip(pages[1:], steps, strict=True):
        spaced += [*[None] * (round(step) - 1), page]
    return spaced


def _counts(frame: Any) -> tuple[Array, int]:
    """Return grey or RGB at full range. FFmpeg's own conversion leaves white 0.4% low."""
    layout = frame.format
    is_deep = layout.components[0].bits > 8
    if layout.is_rgb or layout.has_palette or layout.is_bayer:
        return frame.to_ndarray(format="rgb48le" if is_deep else "rgb24"), 2 ** (8 << is_deep) - 1
    is_grey = len(layout.components) < 3
    is_limited = frame.color_range == _LIMITED_RANGE or not (
        is_grey or frame.color_range == _FULL_RANGE or layout.name.startswith("yuvj")
    )
    red, blue = _LUMA_WEIGHTS.get(frame.colorspace, _BT601)
    if len(frame.planes) < len(layout.components) or layout.is_big_endian:
        planar = ("gray", "gray16le") if is_grey else ("yuv444p", "yuv444p16le")
        frame = frame.reformat(format=planar[is_deep])
    bits = frame.format.components[0].bits
    maximum, step = 2**bits - 1, 2 ** (bits - 8)
    luma, *chroma = (
        np.frombuffer(plane, "<u2" if is_deep else "u1")
        .reshape(plane.height, -1)[:, : plane.width]
        .astype(np.float32)
        for plane in frame.planes[:3]
    )
    if is_limited:
        luma = (luma - 16 * step) * (maximum / (219 * step))
    if all(np.all(plane == 128 * step) for plane in chroma):
        return np.minimum(luma, maximum)[..., None], maximum

    import cv2

    gain = maximum / (224 * step) if is_limited else 1
    cb, cr = (cv2.resize((plane - 128 * step) * gain, luma.shape[::-1]) for plane in chroma)
    r, b = luma + 2 * (1 - red) * cr, luma + 2 * (1 - blue) * cb
    g = (luma - red * r - blue * b) / (1 - red - blue)
    return np.minimum(np.dstack([r, g, b]), maximum), maximum
