"""Video files, through PyAV: their tags, the time of each image, and values at their own depth.

The one variable lists the images, which a `VideoReader` decodes. Its tag ``transfer`` is the
curve's number in ITU-T H.273. After lossy compression, ``key_frame_bits`` is the bits per pixel of
an image coded on its own.
"""

from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from bandlift._aliases import Array, Floats
from bandlift._caveats import caveat
from bandlift._limits import check_size
from bandlift.errors import InputError, require
from bandlift.formats._opening import decoding
from bandlift.formats.containers.contents import Container, Plane, Variable

# The numbers below are those of ITU-T H.273, as FFmpeg reports them.
_LIMITED_RANGE, _FULL_RANGE = 1, 2
_LUMA_WEIGHTS = {1: (0.2126, 0.0722), 9: (0.2627, 0.0593), 10: (0.2627, 0.0593)}  # of red and blue
_BT601 = (0.299, 0.114)
_MATROSKA_HEADER, _MATROSKA_SEGMENT = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67"


def load(path: Path, resources: ExitStack) -> Container:
    """Open a video. It is decoded once, as only that counts its images reliably."""
    ticks, key_sizes, first, end = [], [], None, 0
    if _stated_length(path) > path.stat().st_size:
        raise _cut_short(path)
    with decoding(path, "a video"), path.open("rb") as file, _container(file, path) as container:
        stream = container.streams.best("video")
        check_size(str(path), stream.height, stream.width, 1)
        stream.thread_type = "AUTO"
        stream.codec_context.options = {"skip_loop_filter": "all"}  # No pixel is used here.
        for packet in container.demux(stream):
            key_sizes += [packet.size] if packet.is_keyframe and packet.size else []
            end = max(end, (packet.pos or 0) + packet.size)
            for frame in packet.decode():
                first = first or frame
                ticks.append(frame.pts)
                if frame.is_corrupt or packet.is_corrupt:
                    raise _cut_short(path)
        if first is None:
            raise InputError(f"{path} holds no image that can be decoded. Export it again.")
        if container.format.name == "yuv4mpegpipe" and end < path.stat().st_size:
            raise _cut_short(path)
        if container.format.name == "avi":  # It times images in the order of decoding.
            ticks = np.sort(np.array(ticks, float)).tolist()
        tick, codec, tags = stream.time_base, stream.codec_context, {"transfer": first.color_trc}
        period = 1 / (stream.guessed_rate or 1) / tick
        pages = _timed(path, np.array(ticks, float), float(tick), float(period))
        if key_sizes and codec.codec.lossy and codec.name != "rawvideo":
            tags["key_frame_bits"] = 8 * float(np.mean(key_sizes)) / (first.width * first.height)
    stack = np.array(pages, object)
    images = Variable(stack.shape, stack.dtype, stack.__getitem__, ("time",), tags, pages=stack)
    return Container({"video": images})


def _container(file: Any, path: Path) -> Any:
    av = require("av", extra="video", purpose=f"Reading {path}")
    # A playlist named like a video must not make FFmpeg open other files or addresses.
    return av.open(file, options={"protocol_whitelist": "none"}, metadata_errors="replace")


def _cut_short(path: Path) -> InputError:
    return InputError(
        f"{path} is cut short or damaged, so some of its images are lost. Copy it again. If the "
        "recording broke off, encode what is left as a new file, as with FFmpeg."
    )


def _stated_length(path: Path) -> int:
    """Return where the images of an AVI, Matroska, MP4 or MOV end, by its outermost parts.

    A live recording sets every bit of a size that it does not know yet, which counts as 0 here.
    """
    start = end = 0
    with path.open("rb") as file:
        while len(head := file.read(16)) == 16:
            if head.startswith(b"RIFF"):
                size = 8 + int.from_bytes(head[4:8], "little") % (2**32 - 1)
            elif head.startswith((_MATROSKA_HEADER, _MATROSKA_SEGMENT)):
                width = 9 - head[4].bit_length()
                unknown = 2 ** (7 * width) - 1
                size = 4 + width + (int.from_bytes(head[4 : 4 + width]) & unknown) % unknown
            else:
                size = int.from_bytes(head[8:] if head[:4] == (1).to_bytes(4) else head[:4])
            if size < 8:
                break
            start += size
            if head.startswith((b"RIFF", _MATROSKA_SEGMENT)) or head[4:8] in (b"mdat", b"moof"):
                end = start
            file.seek(min(start, path.stat().st_size))
    return end


def _timed(path: Path, ticks: Floats, tick: float, stated_period: float) -> list[Plane | None]:
    """Return each image with its time, and None in the place of each that the clock skips.

    Later images would otherwise get the wrong band. The period is in ticks, and a tick in seconds.
    """
    count = len(ticks)
    if count < 4 or not (np.all(np.diff(ticks) >= 0) and np.ptp(ticks)):
        return [Plane(path, number) for number in range(count)]
    if exact := _on_exact_beats(ticks, stated_period):
        beats, period = exact
        steps, ticks, is_steady = np.diff(beats), ticks[0] + period * beats, True
    else:  # Each image is timed as it arrives, so only its distance from the last one tells.
        apart = np.diff(ticks)
        usual = float(np.quantile(apart, 0.5, method="lower"))
        period = float(apart[abs(apart - usual) <= max(usual / 4, 1)].mean()) or 1
        steps = np.rint(apart / period)
        is_steady = period > 2 and steps.all() and all(abs(apart - period * steps) < period / 4 + 1)
    pages: Any = [Plane(path, n, time=float(at * tick)) for n, at in enumerate(ticks)]
    gaps = np.flatnonzero(steps > 1)
    runs = np.diff([-1, *gaps, len(steps)])
    # A rig may rest after every cycle. Its clip may end within one, and a long clip also start so.
    is_regular = len(gaps) > 1 and np.all(runs[1:-1] == runs.max())
    if is_regular and (len(gaps) > 2 or runs[0] == runs[1]):
        return list(pages)
    if not is_steady or steps.sum() > 2 * len(steps):
        caveat(f"The images of {path} are unevenly timed. None is taken as dropped.")
        return list(pages)
    if period != 1 and period < (1.05 if period == stated_period else 2):
        caveat(f"The clock of {path} is too coarse for its rate, and may hide a dropped image.")
    if len(gaps):
        caveat(
            f"The clock of {path} skips {int(steps.sum()) - len(steps)} images, "
            f"the first after image {gaps[0]}. They are taken as dropped, with their bands."
        )
    return list(np.insert(pages, np.repeat(gaps + 1, steps[gaps].astype(int) - 1), np.array(None)))


def _on_exact_beats(ticks: Floats, stated_period: float) -> tuple[Floats, float] | None:
    """Return each image's beat and their period, if the times stray from them only by rounding.

    Matroska rounds to 1 ms. From 500 images a second, no single step can then tell a drop.
    """
    count, elapsed = np.arange(len(ticks), dtype=float), ticks - ticks[0]
    usual, mean = float(np.median(np.diff(ticks))), float(np.polyfit(count, elapsed, 1)[0])
    candidates = [(count, stated_period)]
    if stated_period > 1 and abs(stated_period - usual) < 1:
        # Rounding leaves a part of each period empty, and that part separates the beats.
        phases = np.sort(elapsed / stated_period % 1)
        spaces = np.diff(phases, append=phases[0] + 1)
        beats = np.floor(elapsed / stated_period - (phases + spaces / 2)[spaces.argmax()])
        candidates.append((beats - beats[0], stated_period))
    # Any times fit a period of one tick, as in AVI, so that is believed only if few are skipped.
    is_tick_each = 0 <= elapsed[-1] - count[-1] <= max(2, len(count) / 10)
    if not is_tick_each:
        candidates.append((count, mean))
    if usual > 1 or is_tick_each:
        candidates.append((np.rint(elapsed / max(usual, 1)), max(usual, 1)))
    for beats, period in candidates:
        # A fitted period is itself a little off.
        if np.diff(beats).all() and np.ptp(elapsed - period * beats) < 1 + 0.1 * (period == mean):
            return beats, period
    return None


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
            return _upright(values, self._frame), maximum

    def _decoded(self) -> Generator[Any, None, None]:
        with self._path.open("rb") as file, _container(file, self._path) as container:
            yield from container.decode(container.streams.best("video"))


def _upright(values: Array, frame: Any) -> Array:
    """Turn and mirror an image by its display matrix, which takes (x, y) to (ax + cy, bx + dy)."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return values
    a, b, _, c, d = np.frombuffer(matrix, np.int32, 5).tolist()
    if abs(b) > abs(a):
        values, a, d = values.swapaxes(0, 1), c, b
    return values[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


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
    is_odd = layout.is_big_endian or layout.components[0].bits < 8
    if is_odd or len(frame.planes) < len(layout.components):
        planar = ("gray", "gray16le") if is_grey else ("yuv444p", "yuv444p16le")
        frame = frame.reformat(format=planar[is_deep])
    bits = frame.format.components[0].bits
    maximum, step = 2**bits - 1, 2 ** (bits - 8)
    luma, *chroma = (
        np.frombuffer(plane, "<u2" if is_deep else "u1").reshape(plane.height, -1)[:, : plane.width]
        for plane in frame.planes[:3]
    )
    values: Array = luma.astype(np.float32)
    if is_limited:
        values -= 16 * step
        values *= maximum / (219 * step)
    if any(np.any(plane != 128 * step) for plane in chroma):
        import cv2

        # What Cb and Cr add to red, green and blue.
        to_red, to_blue = np.array([0, 2 * (1 - red)]), np.array([2 * (1 - blue), 0])
        mix = np.array([to_red, -(red * to_red + blue * to_blue) / (1 - red - blue), to_blue])
        mix *= maximum / (224 * step) if is_limited else 1
        full = (cv2.resize(plane - np.float32(128 * step), luma.shape[::-1]) for plane in chroma)
        values = cv2.transform(cv2.merge([values, *full]), np.column_stack([np.ones(3), mix]))
    return np.atleast_3d(np.minimum(values, maximum, out=values)), maximum
