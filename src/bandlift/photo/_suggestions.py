"""What to measure next: where to take spots, and which lamp or filter a second capture needs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import cv2
import numpy as np

from bandlift._aliases import Array, Floats, PathLike
from bandlift._levels import upper_level
from bandlift.calibration._capture import Capture, FilterSource, PhotoSource, load_filter
from bandlift.calibration._correction import Corrected, coordinates, kernel_axes, similarity
from bandlift.calibration._learning import DOUBT_NOISE, LASTING, USUAL_NUGGET
from bandlift.calibration._measurement import nominal_sensor
from bandlift.calibration._pairs import texture
from bandlift.calibration._sampling import LEAST_ERROR, WORKING_SIDE, Shrunk, sample_rows, shrink
from bandlift.calibration._spots import checked_size
from bandlift.calibration._white import predicted_white
from bandlift.cube import Flag
from bandlift.errors import InputError
from bandlift.formats._sensors import IlluminantSource, load_illuminant
from bandlift.formats._sheets import read_rows, write_csv
from bandlift.photo._options import Keywords, as_captures, resolve_options, takes_keywords
from bandlift.photo._plan import Plan, open_plan
from bandlift.sensors._colorimetry import encode_srgb, observer
from bandlift.sensors._illuminant import Illuminant, filtered
from bandlift.sensors._sensor import Noise, Sensor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_SPOTS = 200

_LINES = 256  # squares are tried on a lattice of at most this many rows and columns
_SAMPLE = 1600  # places or spectra that stand for the whole picture
_DRAWS = 16  # plausible spectra that are drawn for each sampled colour
_SLACK = 1 / 500  # of the photo's side. An instrument may be this far off, so texture there counts

COMMON_LAMPS = ("A", "D65", "10000K", "FL2", "FL11", "LED-B1", "LED-B5", "LED-RGB1", "LED-V1")


@dataclass(frozen=True, eq=False, repr=False)
class SuggestedSpots:
    """Places to measure, the most useful first.

    Attributes:
        places: Integer (x, y), (spots, 2).
        size: The side of each spot's square, in pixels.
        gains: By how much each should lower the picture's RMSE, after those before it, as a share
            of the RMSE with none of them. Scenes differ, so take it as a guide.
        names: Their numbers, which go on from those of any spots already measured.
        photo_size: The (width, height) of the photo whose pixels the places count.
    """

    places: Array
    size: int
    gains: Floats
    names: tuple[str, ...]
    photo_size: tuple[int, int]
    _preview: Shrunk

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a ``.csv`` table to fill in for `recover`, or the photo with the places marked."""
        if Path(path).suffix.lower() == ".csv":
            spots = zip(self.names, self.places.tolist(), self.gains.tolist(), strict=True)
            rows = [(name, x, y, self.size, round(gain, 4), "", "") for name, (x, y), gain in spots]
            # An empty column's heading gives the photo's size, so that `view` can scale the places.
            note = "photo {}x{}".format(*self.photo_size)
            headings = "name", "x", "y", "size", "gain", note, "file"
            write_csv([headings, *rows], path, overwrite=overwrite)
        else:
            from bandlift.formats._pictures import write_figure

            figure = _spots_figure(self._preview, self.places, self.size, self.names)
            write_figure(figure, path, overwrite=overwrite)

    def __repr__(self) -> str:
        return f"<{len(self.places)} suggested spots, to lower RMSE by {self.gains.sum():.0%}>"


def noted_photo_size(table: Path) -> tuple[int, int] | None:
    """Return the (width, height) that `SuggestedSpots.save` noted in a table, if it is there."""
    cells = (str(cell) for row in read_rows(table) for cell in row)
    notes = (re.fullmatch(r"photo (\d+)x(\d+)", cell) for cell in cells)
    return next(((int(note[1]), int(note[2])) for note in notes if note), None)


@takes_keywords
def suggest_spots(
    photo: PhotoSource | Capture | Sequence[Capture],
    count: int = 12,
    *,
    size: int = 1,
    **options: Unpack[Keywords],
) -> Array:
    """Return the places where readings with a spectrometer would lower the error most.

    Each is chosen for the variance that it removes from the whole picture. Edges, texture and
    clipped areas are avoided. `rank_spots` also says how much each should gain.

    Args:
        photo: As for `recover`.
        count: How many places.
        size: The side in pixels of the square that the instrument sees.
        options: As for `recover`. Given `spots`, the places are those to measure next.

    Returns:
        Integer (x, y), shaped (count, 2), the most useful first.

    Example:
        >>> import numpy as np
        >>> from bandlift import suggest_spots
        >>> photo = np.full((20, 40, 3), (0.6, 0.2, 0.1))
        >>> photo[:, 20:] = 0.1, 0.3, 0.5
        >>> sorted(bool(x < 20) for x, y in suggest_spots(photo, 2, size=3))
        [False, True]
    """
    return rank_spots(photo, count, size=size, **options).places


@takes_keywords
def rank_spots(
    photo: PhotoSource | Capture | Sequence[Capture],
    count: int = 12,
    *,
    size: int = 1,
    **options: Unpack[Keywords],
) -> SuggestedSpots:
    """Choose places as `suggest_spots` does, and say how much each should gain.

    Args:
        photo: As for `recover`.
        count: How many places.
        size: The side in pixels of the square that the instrument sees.
        options: As for `recover`.

    Returns:
        The places and their gains, which can be saved as a table and as a marked picture.
    """
    size = checked_size(size)
    if not isinstance(count, Integral) or not 1 <= count <= MOST_SPOTS:
        raise InputError(f"Ask for 1 to {MOST_SPOTS} spots, not {count}.")
    resolved = resolve_options(**options)
    plan = open_plan(as_captures(photo), resolved)
    search = _Search(plan, size, count)
    for _ in range(count):
        search.choose()
    for _ in range(count):  # choosing each again, given the others, lowers the error by about 5%
        search.drop_first()
        search.choose()
    ranked, errors = search.ranked()
    small = shrink(plan.measurement.photo, max(plan.shape[:2]) // WORKING_SIDE)
    before = 0 if resolved.evidence is None else len(resolved.evidence.spots or ())
    names = tuple(str(before + number) for number in range(1, count + 1))
    gains = -np.diff(errors) / errors[0]
    return SuggestedSpots(search.places[ranked], size, gains, names, plan.shape[1::-1], small)


def _squares(plan: Plan, size: int) -> tuple[Floats, Array, Floats]:
    """Return the squares of a photo that could be measured: their means, (x, y) and texture."""
    photo, profile = plan.measurement.photo, plan.measurement.profile
    rows, columns, _ = photo.shape
    if size > min(rows, columns):
        raise InputError(
            f"A spot of size {size} does not fit in {photo.name}. Give a smaller size."
        )
    side = min(max(size + 2 * int(_SLACK * max(rows, columns)), 3), rows, columns)
    tops, lefts = (
        np.unique(np.linspace(0, length - side, _LINES).astype(int)) for length in (rows, columns)
    )
    moments = []
    for top in tops:
        pixels, flags = photo.read(slice(top, top + side))
        is_bad = np.asarray(~np.isfinite(pixels).all(axis=2))
        values = np.where(is_bad[..., None], 0, pixels).astype(np.float64)
        if flags is not None:
            is_bad |= flags & (Flag.CLIPPED | Flag.UNMATCHED) > 0
        lines = np.hstack([values.sum(axis=0), np.sum(values**2, axis=0), is_bad.sum(0)[:, None]])
        totals = np.pad(lines.cumsum(axis=0), ((1, 0), (0, 0)))
        moments.append((totals[lefts + side] - totals[lefts]) / side**2)
    table = np.vstack(moments)
    means, squares = np.split(table[:, :-1], 2, axis=1)
    doubt = texture(squares - means**2, means, plan.units * plan.conditions.white)
    places = np.stack(np.meshgrid(lefts, tops), axis=-1).reshape(-1, 2) + side // 2
    is_usable = table[:, -1] == 0
    if plan.measurement.setup.chart and profile is not None:  # its spectra are known already
        outline = np.array(profile.corners, np.float32)
        depths = [cv2.pointPolygonTest(outline, place, True) for place in places.tolist()]
        is_usable &= np.array(depths) < -np.sqrt(cv2.contourArea(outline)) / 10
    if not is_usable.any():
        raise InputError(
            "Every spot would be clipped, empty or on the chart. Give a photo with less exposure, "
            "or more of the subject."
        )
    return means[is_usable], places[is_usable], doubt[is_usable]


class _Search:
    """A greedy search among candidate places, for readings that lower the error at target places.

    The error is the Gaussian process that spots correct. Each reading changes its covariances by a
    matrix of rank one. Those changes are kept as rows, so no step solves for all readings again.
    """

    def __init__(self, plan: Plan, size: int, spots: int) -> None:
        readings, places, doubt = _squares(plan, size)
        estimator, white = plan.estimator, plan.conditions.white
        if not isinstance(estimator, Corrected):
            estimator = Corrected(estimator)
        std = estimator.at(readings / plan.units, places, len(plan.wavelengths), std=True)[1]
        scales = np.sqrt(np.mean(std**2, axis=-1, dtype=float)) + LEAST_ERROR * white
        noise = USUAL_NUGGET + DOUBT_NOISE * doubt**2

        # Drawing by the error bar, and not its square, keeps a few uncertain colours from ruling.
        rng, merit = np.random.default_rng(0), scales / np.sqrt(noise)
        targets = rng.choice(len(scales), _SAMPLE, p=scales / scales.sum())
        count = min(_SAMPLE, len(scales))
        candidates = rng.choice(len(scales), count, replace=False, p=merit / merit.sum())
        axes = kernel_axes(readings.shape[1], plan.shape)
        points = coordinates(axes, readings / (plan.units * white), places)
        self.to_targets = similarity(points[:, candidates], points[:, targets]).astype(float)
        self.among = similarity(points[:, candidates], points[:, candidates]).astype(float)
        self.places, self.noise, self.size = places[candidates], noise[candidates], size
        self.weights = scales[targets] / scales[targets].sum()

        # Spots already measured count as readings at the candidates that are most like them.
        measured = plan.metadata.get("known_spectra", {}).get("spots", {}).get("used", [])
        taken = np.array([(spot["x"], spot["y"]) for spot in measured]).reshape(-1, 2)
        nearest = [np.abs(places - place).sum(axis=1).argmin() for place in taken]
        alike = similarity(points[:, nearest], points[:, candidates])
        self.measured = alike.argmax(axis=1).tolist()

        self.chosen: list[int] = []
        self._overlaps = np.zeros(count, int) + sum(map(self._near, taken))
        # For each candidate: its variance, and the sum of its squared covariances with the targets.
        self._variance, self._reach = np.ones(count), np.sum(self.to_targets**2, axis=1)
        steps = len(self.measured) + 3 * spots
        self._to_candidates, self._to_sample = np.empty((steps, count)), np.empty((steps, _SAMPLE))
        self._precisions: list[float] = []
        for index in self.measured:
            self._observe(index, self.noise[index])

    def choose(self) -> None:
        """Add the candidate that removes the most variance, after those chosen."""
        if self._overlaps.all():
            raise InputError(
                f"The photo has room for only {len(self.chosen)} spots. Ask for no more."
            )
        removed = self._reach / (self._variance + self.noise)
        self.chosen.append(index := int(np.where(self._overlaps, -np.inf, removed).argmax()))
        self._overlaps += self._near(self.places[index])
        self._observe(index, self.noise[index])

    def drop_first(self) -> None:
        """Take back the earliest choice, by reading it again with the opposite noise variance."""
        index = self.chosen.pop(0)
        self._overlaps -= self._near(self.places[index])
        self._observe(index, -self.noise[index])

    def _near(self, place: Array) -> Array:
        """Return whether each candidate's square would overlap a spot's at this place."""
        return np.asarray(np.abs(self.places - place).max(axis=1) < self.size)

    def _observe(self, index: int, noise: float) -> None:
        """Condition on a reading at a candidate, whose error has this variance."""
        step, precisions = len(self._precisions), np.array(self._precisions)
        to_candidates, to_sample = self._to_candidates[:step], self._to_sample[:step]
        shares = precisions * to_candidates[:, index]
        self._to_candidates[step] = among = self.among[index] - shares @ to_candidates
        self._to_sample[step] = own = self.to_targets[index] - shares @ to_sample
        products = self.to_targets @ own - (precisions * (to_sample @ own)) @ to_candidates
        self._precisions.append(1 / (among[index] + noise))
        gains = self._precisions[-1] * among
        self._variance -= gains * among
        self._reach += gains * (gains * products[index] - 2 * products)

    def ranked(self) -> tuple[Array, Floats]:
        """Return those chosen, the most useful first, and the relative RMSE with none to all."""
        given, done = [*self.measured, *self.chosen], len(self.measured)
        gram = self.among[np.ix_(given, given)] + np.diag(self.noise[given])
        k, order, left = self.to_targets[given], list[int](), [1.0]
        for step in range(len(given)):
            removed = k**2 @ self.weights / gram.diagonal().clip(1e-12)
            removed[order] = -1
            order.append(best := step if step < done else int(removed.argmax()))
            left.append(left[-1] - removed[best])
            shares = gram[:, best, None] / gram[best, best]
            gram, k = gram - shares * gram[best], k - shares * k[best]
        errors = np.sqrt(LASTING + (1 - LASTING) * np.array(left[done:]))
        return np.array(given)[order[done:]], errors


def _spots_figure(photo: Shrunk, places: Array, size: int, names: Sequence[str]) -> "Figure":
    """Return the photo with a ring and a name at each place, and the square that is measured."""
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle
    from matplotlib.patheffects import withStroke

    rows, columns = (side * photo.block for side in photo.pixels.shape[:2])
    figure = Figure()
    scale = WORKING_SIDE / figure.dpi / max(rows, columns)
    figure.set_size_inches(max(scale * columns, 1), max(scale * rows, 1))
    axes = figure.add_axes((0, 0, 1, 1), autoscale_on=False, xlim=(0, columns), ylim=(rows, 0))
    axes.set_axis_off()
    # It shows the first three channels, or with fewer the first as grey.
    shown = np.nan_to_num(photo.pixels[..., [0, 1, 2] if photo.pixels.shape[2] >= 3 else [0, 0, 0]])
    axes.imshow(encode_srgb((shown / upper_level(shown)).clip(0, 1)), extent=(0, columns, rows, 0))
    outline = withStroke(linewidth=3, foreground="black")
    style: dict[str, Any] = {"color": "white", "path_effects": [outline]}
    for name, (left, top) in zip(names, (places - size // 2).tolist(), strict=True):
        x, y = left + size / 2, top + size / 2
        axes.add_patch(Rectangle((left, top), size, size, fill=False, linewidth=0.8, **style))
        axes.plot(x, y, "o", markersize=20, fillstyle="none", **style)
        # A name goes on the side that faces the middle, so that it stays within the picture.
        offset = 1 if x < columns / 2 else -1, -1 if y < rows / 2 else 1
        label = axes.annotate(name, (x, y), offset, textcoords="offset fontsize", **style)
        label.set(fontsize=14, fontweight="bold", ha="center", va="center")
    return figure


class Candidate(NamedTuple):
    """A lamp or a filter for a second capture.

    Attributes:
        name: The illuminant, and the filter if there is one.
        rmse: The error to expect with that capture, on the cube's own scale.
        gain: The share of the present error that it should remove.
    """

    name: str
    rmse: float
    gain: float


@takes_keywords
def suggest_lamps(
    photo: PhotoSource | Capture | Sequence[Capture],
    lamps: Sequence[IlluminantSource] = (),
    filters: Sequence[FilterSource] = (),
    **options: Unpack[Keywords],
) -> list[Candidate]:
    """Rank lamps and filters by what one more capture with the same camera should gain.

    Spectra that fit the photo's pixels are drawn from the model, photographed under each candidate
    and recovered. So the figures hold as far as the model and the camera's sensitivities do.

    Args:
        photo: The capture or captures that there are, as for `recover`.
        lamps: Illuminants to try. With no lamps and no filters, some common CIE ones.
        filters: Filters to try under the first capture's illuminant, as for `Capture`.
        **options: How the photo was taken, as for `recover`.

    Returns:
        Each candidate, the best first.

    Example:
        >>> import numpy as np
        >>> from bandlift import suggest_lamps
        >>> photo = np.random.default_rng(0).uniform(0.1, 0.8, (20, 20, 3))
        >>> best, worst = suggest_lamps(photo, ("D65", "A"))
        >>> best.name
        'A'
    """
    plan = open_plan(as_captures(photo), resolve_options(**options))
    if not plan.model.can_draw:
        raise InputError(
            f"The method {plan.model.method} cannot draw spectra, so it cannot rank lamps. "
            "Use a mixture model."
        )
    spectra = _plausible_spectra(plan)

    def error(sensor: Sensor) -> float:
        conditions = replace(plan.conditions, sensor=sensor, denoise=True)
        found, _ = plan.model.recover_colours(sensor.simulate(spectra), conditions)
        return plan.units * float(np.sqrt(np.mean((found - spectra) ** 2)))

    first = plan.conditions.sensor
    least = LEAST_ERROR * plan.conditions.white
    first = first.with_noise([Noise(max(noise.floor, least), noise.shot) for noise in first.noise])
    present = error(first)
    candidates = []
    for name, second in second_captures(plan, lamps, filters, first.mean_noise):
        rmse = min(error(Sensor.stack([first, second])), present)
        candidates.append(Candidate(name, rmse, 1 - rmse / present))
    return sorted(candidates, key=lambda candidate: candidate.rmse)


def second_captures(
    plan: Plan, lamps: Sequence[IlluminantSource], filters: Sequence[FilterSource], noise: Noise
) -> list[tuple[str, Sensor]]:
    """Return the name and the sensor of each capture that `suggest_lamps` tries."""
    lights = [load_illuminant(lamp) for lamp in (lamps if lamps or filters else COMMON_LAMPS)]
    lights += [filtered(plan.measurement.illuminant, load_filter(each)) for each in filters]
    return [(light.name, _under(light, plan, noise)) for light in lights]


def _plausible_spectra(plan: Plan) -> Floats:
    pixels = sample_rows(plan.measurement.photo).reshape(-1, plan.conditions.sensor.channels)
    pixels = pixels[np.isfinite(pixels).all(axis=1) & (pixels > 0).any(axis=1)]
    if not len(pixels):
        raise InputError(f"{plan.measurement.photo.name} is black or empty. Give a lit photo.")
    rng = np.random.default_rng(0)
    colours = rng.choice(pixels, _SAMPLE // _DRAWS) / plan.units
    return np.concatenate(plan.model.draw(colours, plan.conditions, _DRAWS, rng))


def _under(light: Illuminant, plan: Plan, noise: Noise) -> Sensor:
    """Return the first capture's camera under a light. A channel that it starves is noisier."""
    setup = plan.measurement.setup
    if isinstance(setup.camera, Sensor):
        raise InputError("A Sensor holds its illuminant. To try others, give the camera itself.")
    sensor = nominal_sensor(replace(setup, illuminant=light, profile=None), plan.model.wavelengths)
    whites = predicted_white(setup.camera or observer(), light, setup.ir_cut)
    return sensor.with_noise([noise.scaled(1 / white) for white in whites])
