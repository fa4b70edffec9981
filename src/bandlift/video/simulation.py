"""Clips with a known answer: dense video thinned to a schedule, or composed from two stills."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Floats, Mask
from bandlift._limits import check_size
from bandlift._settings import CheckedSettings, within
from bandlift._wavelengths import TOLERANCE, describe_grid, sorted_grid
from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.registration._warping import pixel_grid, project
from bandlift.video._clip import frame_name
from bandlift.video.schedule import Schedule

_HIGHLIGHTS = 10
_PULSE_PERIOD = 24  # frames

TRAIL = 3
"""A pixel counts as moving for this many frames either side of a change."""

_OBJECT_AXES = np.array([0.24, 0.19])  # half-axes, as shares of the frame's shorter side
_PAN_DIRECTION = np.array([0.96, 0.28])
_SMALLEST_SIDE = 16


@dataclass(frozen=True, kw_only=True)
class Effects(CheckedSettings):
    """The strength of each effect in a composed clip. All are off by default.

    Attributes:
        shadow: The share of light that the object's shadow takes. The object is shaded too.
        highlights: The height of white highlights that slide over the scene, in the cubes' units.
        bend: The pixels by which the whole scene ripples.
        pulse: The share by which the spectrum swings in the middle of the picture.
        in_turn: The share of a frame's time over which its bands are taken, one after another.
        misregistration: The pixels by which the first and last bands lie off the middle one.
    """

    shadow: float = within(0.0, 0, 1)
    highlights: float = within(0.0, 0)
    bend: float = within(0.0, 0, 100)
    pulse: float = within(0.0, 0, 1)
    in_turn: float = within(0.0, 0, 1)
    misregistration: float = within(0.0, 0, 100)

    def bent(self, places: Floats, time: float) -> Floats:
        """Return where the (x, y) of pixels, (rows, columns, 2), lie in the unbent scene."""
        if not self.bend:
            return places
        waves = np.sin(places[..., ::-1] / (31, 23) + (0.37 * time, 1 + 0.29 * time))
        return np.asarray(places + self.bend * waves, np.float32)

    def shaded(self, behind: Floats, front: Floats, opacity: Floats, time: float) -> None:
        """Darken the background under the object's shadow, and shade the object, in place."""
        if self.shadow:
            side = min(opacity.shape)
            cast = np.array([[1, 0, 0.07 * side], [0, 1, 0.05 * side]])
            shadow = cv2.GaussianBlur(cv2.warpAffine(opacity, cast, opacity.shape[::-1]), (0, 0), 3)
            behind *= 1 - self.shadow * np.asarray(shadow)[..., None]
            y, x = np.indices(opacity.shape) / side
            front *= (1 - self.shadow * np.sin(3 * x + 2 * y + 0.2 * time) ** 2 / 2)[..., None]

    def relit(self, image: Floats, wavelengths: Floats, time: float) -> Floats:
        """Return an image, (rows, columns, bands), with the pulse and the highlights."""
        rows, columns = image.shape[:2]
        y, x = np.ogrid[:rows, :columns]
        if self.pulse:
            distance = np.hypot(x - columns / 2, y - rows / 2) / min(rows, columns)
            swing = np.clip(8 - 20 * distance, 0, 1) * np.sin(2 * np.pi * time / _PULSE_PERIOD)
            image = image * (1 + self.pulse * swing[..., None] * np.sin(wavelengths / 16))
        if self.highlights:
            shine = np.zeros((rows, columns))
            for across, down, phase, size in np.random.default_rng(0).random((_HIGHLIGHTS, 4)):
                turn = 0.3 * time + 2 * np.pi * phase
                dx = x - across * columns - 12 * np.cos(turn)
                dy = y - down * rows - 12 * np.sin(turn)
                shine += np.exp(-(dx**2 + dy**2) / (10 + 30 * size))
            image = image + self.highlights * shine[..., None]
        return np.ascontiguousarray(image, np.float32)

    def displaced(self, plane: Floats, place: float) -> Floats:
        """Return a band shifted and magnified by its place in the spectrum, from -1 to 1."""
        if not self.misregistration:
            return plane
        rows, columns = plane.shape
        shift = self.misregistration * place
        affine = cv2.getRotationMatrix2D((columns / 2, rows / 2), 0, 1 + shift / max(plane.shape))
        affine = affine + shift * np.array([[0, 0, 0.6], [0, 0, 0.8]])
        size, border = (columns, rows), cv2.BORDER_REFLECT
        return np.asarray(cv2.warpAffine(plane, affine, size, None, cv2.INTER_CUBIC, border))


def thin(
    frames: Iterable[Cube], schedule: Schedule, *, noise: float = 0.0, seed: int = 0
) -> Iterator[Cube]:
    """Yield what a rig that follows a schedule would measure of a dense video.

    Args:
        frames: The dense frames, all of one size, or a `ComposedClip`.
        schedule: The bands that each frame keeps.
        noise: The standard deviation of Gaussian noise to add, in the frames' own units.
        seed: With a frame's index, fixes that frame's noise.

    Returns:
        One float32 cube for each frame, with the bands that the schedule gives it.
    """
    if not 0 <= noise < math.inf:
        raise InputError("The noise must be zero or a positive number, in the cubes' own units.")
    chosen = (
        frames.recorded(schedule) if isinstance(frames, ComposedClip) else _kept(frames, schedule)
    )
    for index, measured in enumerate(chosen):
        values = measured.data
        if noise:
            rng = np.random.default_rng([seed, index])
            values = values + np.float32(noise) * rng.standard_normal(values.shape, np.float32)
        yield Cube(values, measured.wavelengths, metadata=measured.metadata)


def _kept(frames: Iterable[Cube], schedule: Schedule) -> Iterator[Cube]:
    size = None
    for index, frame in enumerate(frames):
        name, size = frame_name(frame, index, size), frame.shape
        yield select_bands(frame, schedule.at(index), name)


def select_bands(cube: Cube, wavelengths: ArrayLike, name: str) -> Cube:
    """Return a float32 copy of some bands of a cube, or say which one `name` lacks."""
    bands = _band_indices(cube.wavelengths, wavelengths, name)
    return Cube(cube.data[..., bands].astype(np.float32), cube.wavelengths[bands])


def _band_indices(grid: Floats, wavelengths: ArrayLike, name: str) -> Array:
    wanted, _ = sorted_grid(wavelengths, "the schedule")
    bands = np.abs(grid - wanted[:, None]).argmin(axis=1)
    absent = wanted[np.abs(grid[bands] - wanted) >= TOLERANCE]
    if absent.size:
        raise InputError(
            f"{name} has no band at {absent[0]:g} nm: its {len(grid)} bands cover "
            f"{describe_grid(grid)}. Name only bands that it has."
        )
    return np.asarray(bands)


def changed_pixels(first: Cube, second: Cube) -> Mask:
    """Return where two dense frames differ by over twice their noise and 1% of their brightness.

    The noise is taken from how rough the difference is along the spectrum, which motion is not.
    """
    difference = np.nan_to_num(first.data - second.data)
    threshold = 0.01**2 * np.mean(np.square(np.nan_to_num(first.data)))
    if difference.shape[2] > 2:
        roughness = np.mean(np.square(np.diff(difference, 2, axis=2)), axis=2) / 6
        threshold = max(threshold, 2**2 * np.median(roughness))
    return np.asarray(cv2.blur(np.mean(np.square(difference), axis=2), (3, 3)) > threshold)


@dataclass(frozen=True, eq=False)
class ComposedClip:
    """An oval cut from one still moves over another. Iterating yields the dense frames.

    Frames are drawn on request, so a long clip takes no more memory than a short one.

    Attributes:
        wavelengths: The bands, in nm.
        size: (rows, columns) of a frame.
        background: The still behind, as (bands, rows, columns).
        foreground: The still that the oval is cut from, likewise.
        views: For each frame, the 3x3 map from its (x, y, 1) to the background's.
        poses: The same, to the foreground's.
        effects: What else happens to the scene, and in the rig.
    """

    wavelengths: Floats
    size: tuple[int, int]
    background: Floats
    foreground: Floats
    views: Floats
    poses: Floats
    effects: Effects

    def __len__(self) -> int:
        return len(self.poses)

    def __iter__(self) -> Iterator[Cube]:
        return map(self.truth, range(len(self)))

    def truth(self, index: int) -> Cube:
        """Return every band of a frame, without noise."""
        return Cube(self._drawn(index, np.arange(len(self.wavelengths))), self.wavelengths)

    def recorded(self, schedule: Schedule) -> Iterator[Cube]:
        """Yield each frame's scheduled bands as the rig's effects leave them, without noise."""
        effects, grid = self.effects, self.wavelengths
        for index in range(len(self)):
            order = schedule.at(index)
            bands = _band_indices(grid, order, f"Frame {index}")
            times = index + effects.in_turn * ((np.argsort(order) + 0.5) / len(bands) - 0.5)
            # Bands that are taken at one time are drawn together.
            data = np.empty((*self.size, len(bands)), np.float32)
            for time in np.unique(times):
                data[..., times == time] = self._drawn(time.item(), bands[times == time])
            for own, place in enumerate(np.interp(bands, [0, len(grid) - 1], [-1, 1])):
                data[..., own] = effects.displaced(data[..., own], place)
            metadata = {"band_times": times.tolist()} if effects.in_turn else {}
            yield Cube(data, grid[bands], metadata=metadata)

    def moving(self, index: int) -> Mask:
        """Return the pixels that the object covers within three frames; in a pan, all pixels."""
        effects = self.effects  # some change pixels even where the object never goes
        if np.ptp(self.views, axis=0).any() or effects.highlights or effects.bend or effects.pulse:
            return np.ones(self.size, bool)
        near = range(max(index - TRAIL, 0), min(index + TRAIL + 1, len(self)))
        return np.asarray(np.any([self._opacity(other) > 0 for other in near], axis=0))

    def flow(self, index: int, other: int) -> Floats:
        """Return the (rows, columns, 2) step in x and y between two frames, less any bending."""
        grid = pixel_grid(self.size)
        behind, front = (
            project(np.linalg.solve(maps[other], maps[index]), grid) - grid
            for maps in (self.views, self.poses)
        )
        return np.where(self._opacity(index)[..., None] > 0.5, front, behind)

    def _places(self, maps: Floats, time: float) -> Floats:
        """Return the (x, y) in a still that each pixel shows, at a time that may be fractional."""
        frame = min(max(math.floor(time), 0), max(len(self) - 2, 0))
        step = maps[min(frame + 1, len(self) - 1)] - maps[frame]
        places = self.effects.bent(pixel_grid(self.size), time)
        return project(maps[frame] + (time - frame) * step, places)

    def _opacity(self, time: float) -> Floats:
        axes = _OBJECT_AXES * min(self.size)
        offsets = self._places(self.poses, time) - _centre(self.foreground.shape[1:])
        depth = (1 - np.linalg.norm(offsets / axes, axis=-1)) * axes.mean()
        return np.asarray(np.clip(depth + 0.5, 0, 1), np.float32)

    def _drawn(self, time: float, bands: Array) -> Floats:
        behind = _sampled(self.background, bands, self._places(self.views, time))
        front = _sampled(self.foreground, bands, self._places(self.poses, time))
        opacity = self._opacity(time)[..., None]
        self.effects.shaded(behind, front, opacity[..., 0], time)
        # Only the rim is blended, so that a NaN in a hidden still stays hidden.
        image, rim = np.where(opacity == 1, front, behind), ((opacity > 0) & (opacity < 1))[..., 0]
        image[rim] += opacity[rim] * (front[rim] - behind[rim])
        return self.effects.relit(image, self.wavelengths[bands], time)


def _sampled(planes: Floats, bands: Array, places: Floats) -> Floats:
    border = cv2.BORDER_REFLECT_101
    remapped = [cv2.remap(planes[b], places, None, cv2.INTER_LINEAR, None, border) for b in bands]
    return np.moveaxis(np.array(remapped), 0, 2)


def compose(
    background: Cube,
    foreground: Cube,
    count: int = 12,
    *,
    size: tuple[int, int] | None = None,
    speed: float | None = None,
    turn: float = 1.5,
    pan: float = 0.0,
    effects: Effects | None = None,
    seed: int = 0,
) -> ComposedClip:
    """Compose a clip in which an oval from one still follows a figure of eight over another.

    A still is cropped about its centre or mirrored at its edges as needed, never rescaled. The
    length of each step varies at random, as it does when an object is moved by hand.

    Args:
        background: The still behind, whose wavelengths the clip takes.
        foreground: The still whose middle becomes the object. It must span those wavelengths.
        count: The number of frames.
        size: (rows, columns) of a frame. By default the background's.
        speed: The object's mean step in pixels. By default 2% of the frame's shorter side.
        turn: The object's rotation in degrees per frame.
        pan: The background's step in pixels per frame.
        effects: Shadows, highlights and the like. By default none.
        seed: Fixes the starting point and the steps.

    Returns:
        The clip, which draws its dense frames on request.

    Example:
        >>> still = Cube(np.random.default_rng(0).random((32, 32, 2)), [500, 600])
        >>> clip = compose(still, still, count=3)
        >>> [frame.wavelengths.tolist() for frame in thin(clip, Schedule.parse("500/600"))]
        [[500.0], [600.0], [500.0]]
    """
    size, effects = size or background.shape[:2], effects or Effects()
    check_size("The clip", *size, background.shape[2])
    speed = 0.02 * min(size) if speed is None else speed
    if count < 1 or min(size) < _SMALLEST_SIDE:
        raise InputError(
            f"A clip needs at least one frame of {_SMALLEST_SIDE} x {_SMALLEST_SIDE} pixels, "
            f"not {count} of {size[1]} x {size[0]}."
        )
    if not np.isfinite([speed, turn, pan]).all():
        raise InputError("The speed, the turn and the pan must be finite numbers.")

    grid = background.wavelengths
    behind, front = (
        np.ascontiguousarray(np.moveaxis(still.data, -1, 0), np.float32)
        for still in (background, foreground.resampled(grid))
    )
    middle = _centre(size)
    # A whole number of pixels, so that a still background is copied and not blurred.
    origin = middle + np.floor(_centre(behind.shape[1:]) - middle)
    drifts = pan * np.outer(np.arange(count) - count // 2, _PAN_DIRECTION)
    views = [_rigid(middle, origin + drift, 0) for drift in drifts]
    poses = [
        _rigid(place, _centre(front.shape[1:]), turn * index)
        for index, place in enumerate(_path(size, count, speed, seed))
    ]
    return ComposedClip(grid, size, behind, front, np.array(views), np.array(poses), effects)


def _centre(size: Sequence[int]) -> Floats:
    return np.array([(size[1] - 1) / 2, (size[0] - 1) / 2])


def _rigid(source: Floats, target: Floats, degrees: float) -> Floats:
    """Return the 3x3 map that turns about one point and carries it to another."""
    affine = np.vstack([cv2.getRotationMatrix2D(source.tolist(), degrees, 1), [0, 0, 1]])
    affine[:2, 2] += target - source
    return affine


def _path(size: tuple[int, int], count: int, speed: float, seed: int) -> Floats:
    """Return the (x, y) of the object's centre in each frame."""
    phase = np.linspace(0, 2 * np.pi, 513)
    loop = _centre(size) * (1 + np.column_stack([0.45 * np.sin(phase), 0.3 * np.sin(2 * phase)]))
    along = np.r_[0, np.linalg.norm(np.diff(loop, axis=0), axis=1).cumsum()]
    rng = np.random.default_rng(seed)
    travelled = rng.uniform(0, along[-1]) + speed * rng.uniform(0.6, 1.4, count).cumsum()
    return np.column_stack([np.interp(travelled % along[-1], along, axis) for axis in loop.T])
