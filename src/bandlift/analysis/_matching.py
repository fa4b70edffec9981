"""`match`: which of a library's materials each pixel or region is, and how sure that is.

Readings are compared in the camera's own channels, where their errors are known. A recovered
spectrum holds no more than they do, and adds the model's error.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, Unpack

import numpy as np

from bandlift._aliases import Array, Floats, PathLike, Progress, no_progress
from bandlift._caveats import caveat
from bandlift._levels import CubeSource, sample_spans, upper_level, white_level
from bandlift._strips import row_spans
from bandlift._wavelengths import describe_grid, fill_gaps, on_grid
from bandlift.analysis._likelihood import Doubts, Matcher, measured_misfit, smooth_misfit
from bandlift.analysis._regions import Region, Spectrum, label_spectra, region_spectrum
from bandlift.analysis._sources import is_a_photo
from bandlift.calibration._assumptions import TONE_SLOPE
from bandlift.calibration._capture import FilterSource
from bandlift.calibration._pairs import BRIGHTEST
from bandlift.calibration._sampling import DARK
from bandlift.cube import Cube, Flag, takes_xarray
from bandlift.errors import InputError, some_of
from bandlift.formats._output import staged_output
from bandlift.formats._pictures import as_text, fitted_figure, report_axis, write_figure
from bandlift.formats._sensors import IlluminantSource
from bandlift.formats._sheets import write_csv
from bandlift.formats._spectra import read_spectra, spectrum_names
from bandlift.formats.cubes import CubeReader, open_cube
from bandlift.photo._options import Keywords, Photos, as_captures, resolve_options, takes_keywords
from bandlift.photo._plan import Plan, measure_captures, plan_of
from bandlift.photo._suggestions import second_captures
from bandlift.sensors._matrix import MOST_UNKNOWN
from bandlift.sensors._sensor import Noise, Sensor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Regions: TypeAlias = Mapping[str, Region] | Array
"""Regions by name, or a label image with a whole number for each and 0 for the background."""

MOST_MATERIALS = 10_000
NONE, UNREAD = "none of these", "clipped or without data"

_SAMPLE = 1000
_LEAST_NOISE, _USUAL_MISFIT, _ANY_SHADING = 0.002, 0.02, 0.4  # as shares of white
_ALIKE = 0.1  # the odds at which a perfect reading leaves another material in question
_MIXED = 0.3  # the spread of a region's pixels, as a share of their mean


class LookAlike(NamedTuple):
    """Two listed materials that the camera cannot tell apart.

    Attributes:
        first: A material's name.
        second: The one most like it.
        odds: Of one against the other, on a perfect reading of that other. 1 if they read the same.
    """

    first: str
    second: str
    odds: float


@dataclass(frozen=True, eq=False, repr=False)
class Matches:
    """What `match` found.

    Attributes:
        best: The index in `names` at each pixel, (rows, columns), or of each region. It is -1 for
            none of them.
        probability: Of that answer, shaped as `best`. It is NaN where a pixel is clipped or has no
            data, and `best` is then -1.
        names: The library's materials.
        regions: The regions' names, if any were asked about.
    """

    best: Array
    probability: Floats
    names: tuple[str, ...]
    regions: tuple[str, ...]
    _matcher: Matcher
    _rows: Callable[[], list[dict[str, Any]]]

    def table(self) -> list[dict[str, Any]]:
        """Return a row for each region, or else for each material found, the largest first.

        Each has the ``material``, its ``pixels``, their mean ``probability``, and two runners-up.
        """
        return self._rows()

    @cached_property
    def alike(self) -> tuple[LookAlike, ...]:
        """Each material that the camera cannot tell from another, with the one most like it."""
        nearest, odds = self._matcher.look_alikes()
        pairs: dict[tuple[int, ...], float] = {}
        for index in np.argsort(-odds, kind="stable")[: np.count_nonzero(odds > _ALIKE)]:
            pairs.setdefault(tuple(sorted((index, nearest[index]))), float(odds[index]))
        return tuple(LookAlike(self.names[a], self.names[b], v) for (a, b), v in pairs.items())

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the table (``.csv``), the label image (``.tif``) or a figure with its legend.

        In the label image the first material is 1, and 0 is none of them. ``NAME.legend.csv`` and
        ``NAME.probability.tif`` go beside it.
        """
        path = Path(path)
        if path.suffix.lower() == ".csv":
            rows = self.table()
            write_csv([rows[0], *(row.values() for row in rows)], path, overwrite=overwrite)
        elif self.regions:
            raise InputError(f"Regions give a table and no map, so end {path} in .csv.")
        elif path.suffix.lower() in (".tif", ".tiff"):
            import tifffile

            with staged_output(lambda: output_files(path), overwrite=overwrite) as scratch:
                labels, probability, legend = output_files(scratch)
                tifffile.imwrite(labels, self.best.astype(np.uint16) + 1, photometric="minisblack")
                tifffile.imwrite(probability, self.probability, photometric="minisblack")
                write_csv([("label", "material"), *enumerate((NONE, *self.names))], legend)
        else:
            write_figure(self._figure(), path, overwrite=overwrite)

    def _figure(self) -> "Figure":
        """Return the map, with a colour for each common material. Doubt makes it pale."""
        from matplotlib import colormaps
        from matplotlib.colors import CSS4_COLORS, to_rgb
        from matplotlib.patches import Patch

        step = 1 + max(self.best.shape) // 2000
        best, probability = self.best[::step, ::step], self.probability[::step, ::step, None]
        areas = np.bincount(best[best >= 0], minlength=len(self.names))
        paired = np.array([colormaps["tab20"](n)[:3] for n in range(20) if n not in (14, 15)])
        shown = np.argsort(-areas, kind="stable")[: min(np.count_nonzero(areas), len(paired))]
        shown.sort()
        palette = np.full((len(self.names) + 1, 3), 0.6)
        palette[shown], palette[-1] = np.vstack([paired[::2], paired[1::2]])[: len(shown)], 0
        for index in shown:  # "red" is drawn red, but black is none and white is doubt
            if (name := self.names[index].lower()) not in ("black", "white"):
                palette[index] = to_rgb(CSS4_COLORS.get(name, tuple(palette[index])))
        entries = [(self.names[index], palette[index]) for index in shown]
        if others := np.count_nonzero(areas) - len(shown):
            entries.append((f"{others:,} others", np.full(3, 0.6)))
        patches = [Patch(color=c, label=as_text(name)) for name, c in (*entries, (NONE, "black"))]
        ax, (rows, columns) = report_axis(7, 7), self.best.shape
        picture = 1 - np.nan_to_num(probability).clip(0, 1) * (1 - palette[best])
        ax.imshow(picture, interpolation="nearest", extent=(0, columns, rows, 0))
        ax.legend(handles=patches, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
        ax.set_title("The likeliest material, paler where it is less sure")
        return fitted_figure(ax)

    def __repr__(self) -> str:
        return f"<Matches to {len(self.names):,} materials, {np.mean(self.best >= 0):.0%} named>"


def output_files(path: Path) -> list[Path]:
    """Return the files that `Matches.save` writes for a path."""
    if path.suffix.lower() not in (".tif", ".tiff"):
        return [path]
    return [path, *(path.with_suffix(end) for end in (".probability.tif", ".legend.csv"))]


@takes_keywords
@takes_xarray
def match(
    photo: Photos | Cube | CubeReader,
    library: PathLike | Cube | Regions,
    *,
    regions: Regions | None = None,
    progress: Progress = no_progress,
    **options: Unpack[Keywords],
) -> Matches:
    """Name the likeliest of some materials at each pixel, or say that it is none of them.

    The probabilities allow for noise, the calibration's own error and shading. The picture itself
    refines the size of each, and says how much of it the library covers.

    Args:
        photo: As for `recover`, or a measured cube or its file.
        library: The materials' spectra, as a file or as `read_spectra` gives them. Or regions of
            the photo itself: a dict from names to points, rectangles or masks, or a label image.
        regions: Name these regions as wholes, and not each pixel. A dict or a label image.
        progress: Called with the rows done and the rows in all.
        **options: How the photo was taken, as for `recover`. A cube takes only `noise`.

    Returns:
        The answers, their probabilities, the runners-up, and the materials that look alike.

    Example:
        >>> import numpy as np
        >>> from bandlift import match
        >>> photo = np.array([[(0.6, 0.2, 0.1), (0.1, 0.2, 0.5), (0.3, 0.1, 0.05), (0, 1, 0)]])
        >>> found = match(photo, {"red": (0, 0), "blue": (1, 0)})
        >>> found.names, found.best.tolist()
        (('red', 'blue'), [[0, 1, 0, -1]])
    """
    is_labels = isinstance(library, np.ndarray) and np.array_equal(library, library.round())
    listed = library if is_labels or isinstance(library, Mapping) else _load_library(library)
    with ExitStack() as files:
        scene = _open_scene(photo, listed if isinstance(listed, Cube) else None, options, files)
        if isinstance(listed, Cube):
            names, means = tuple(spectrum_names(listed)), _as_read(listed, scene)
        else:
            scene, names, means = _marked(scene, listed)
        if regions is None:
            return _of_pixels(scene, names, means, progress)
        return _of_regions(scene, names, means, regions)


class LampChoice(NamedTuple):
    """A lamp or a filter for a second capture, and how well a library is told apart with it.

    Attributes:
        name: The illuminant, and the filter if there is one.
        alike: How many materials would still have a look-alike.
        confusion: The mean probability that a perfect reading leaves to the nearest look-alike.
    """

    name: str
    alike: int
    confusion: float


@takes_keywords
@takes_xarray
def lamps_for_library(
    photo: Photos,
    library: PathLike | Cube,
    lamps: Sequence[IlluminantSource] = (),
    filters: Sequence[FilterSource] = (),
    **options: Unpack[Keywords],
) -> list[LampChoice]:
    """Rank lamps and filters by how well one more capture would tell a library's materials apart.

    Args:
        photo: The capture or captures that there are, as for `recover`.
        library: The materials' spectra, as for `match`.
        lamps: Illuminants to try, as for `suggest_lamps`.
        filters: Filters to try.
        **options: How the photo was taken, as for `recover`.

    Returns:
        Each candidate, the best first, and lastly the present captures as ``"none"``.
    """
    listed, plan = _load_library(library), _plan(photo, options)
    scene = _of_photo(plan)
    present = scene.matcher(_as_read(listed, scene), _sample(scene)).fitted()
    size = np.trace(present.misfit) / np.trace(smooth_misfit(scene.sensor))

    def choice(name: str, sensor: Sensor) -> LampChoice:
        means = _as_read(listed, replace(scene, sensor=sensor))
        matcher = Matcher(means, sensor, size * smooth_misfit(sensor), means, present.doubts)
        odds = matcher.look_alikes()[1]
        return LampChoice(name, int(np.sum(odds > _ALIKE)), float(np.mean(odds / (1 + odds))))

    choices = [
        choice(name, Sensor.stack([scene.sensor, second.resampled(scene.sensor.wavelengths)]))
        for name, second in second_captures(plan, lamps, filters, scene.sensor.mean_noise)
    ]
    return [*sorted(choices, key=lambda each: each.confusion), choice("none", scene.sensor)]


@dataclass(frozen=True, kw_only=True)
class _Scene:
    """A picture's readings, where white is 1, and what is known of their errors.

    It is a `CubeSource` whose bands are the channels, so that regions can be measured in it.

    Attributes:
        read: Returns some rows, as they are stored, and their flags.
        white: What those are divided by.
        units: What a library's spectra are divided by.
        sensor: What the readings see of those spectra.
        misfit: As in `Matcher`.
        first_channels: With several captures, how many of the channels are the first one's.
        marked_pixels: If the materials are places in it, the size of the smallest.
    """

    read: Callable[[slice], tuple[Array, Array | None]]
    shape: tuple[int, int, int]
    white: float
    units: float
    quantity: str | None
    sensor: Sensor
    misfit: Floats
    doubts: Doubts
    first_channels: int | None = None
    marked_pixels: int | None = None
    metadata: dict[str, Any] = field(default_factory=dict)

    @property
    def wavelengths(self) -> Floats:
        return np.arange(1.0, self.shape[2] + 1)

    def readings(self, rows: slice, unusable: Flag = Flag.CLIPPED) -> tuple[Floats, Array | None]:
        """Return some rows, with NaN where they have one of these flags, and all their flags."""
        stored, flags = self.read(rows)
        values = np.divide(stored, self.white, dtype=np.float32)
        values[np.abs(values) > 1e6] = np.nan  # no surface is that bright, and squares overflow
        if flags is not None:
            values[flags & np.uint8(unusable | Flag.NO_DATA) > 0] = np.nan
        return values, flags

    def window(self, rows: slice, columns: slice = slice(None)) -> Cube:
        unusable = Flag.CLIPPED | (Flag.UNMATCHED if self.first_channels else Flag(0))
        return Cube(self.readings(rows, unusable)[0][:, columns], self.wavelengths)

    def matcher(self, means: Floats, sample: Floats) -> Matcher:
        if not len(sample):
            raise InputError("Every pixel to match is clipped or without data. Give others.")
        return Matcher(means, self.sensor, self.misfit, sample.astype(float), self.doubts)


def _open_scene(photo: Any, library: Cube | None, options: Keywords, files: ExitStack) -> _Scene:
    if isinstance(photo, Cube | CubeReader):
        return _of_cube(photo, library, dict(options))
    first, *further = as_captures(photo)
    path = first.photo
    if further or not isinstance(path, str | os.PathLike) or is_a_photo(Path(path), None):
        return _of_photo(_plan(photo, options))
    own = {key: value for key, value in vars(first).items() if key != "photo" and value is not None}
    return _of_cube(files.enter_context(open_cube(path)), library, dict(options) | own)


def _plan(photo: Photos, options: Keywords) -> Plan:
    """Return a calibrated photo. Known spectra need not correct the model, which is not used."""
    resolved = resolve_options(**options)
    return plan_of(measure_captures(as_captures(photo), resolved), resolved)


def _of_photo(plan: Plan) -> _Scene:
    measurement, sensor, allowed = plan.measurement, plan.conditions.sensor, plan.allowances
    tone = TONE_SLOPE * (allowed.known_level is not None)
    guessed = np.linalg.norm([_USUAL_MISFIT, allowed.share.mean(), allowed.grey.mean(), tone])
    misfit, profile = guessed**2 * smooth_misfit(sensor), measurement.profile
    pairs = measurement.known[-1] if measurement.known else None
    if pairs is None and profile is not None and profile.known is not None:
        pairs = replace(profile.known, sensor=sensor)
    if pairs is not None and pairs.sensor and pairs.colours.shape[2] == sensor.channels:
        # The pairs show how the channels err together, so their misfit need not count as noise.
        own = measurement.setup.noise or (measurement.photo.noise or Noise()).scaled(1 / plan.units)
        sensor = pairs.sensor.with_noise(own)
        expected = fill_gaps(pairs.on(sensor.wavelengths).spectra) @ sensor.matrix.T
        misfit *= sensor.channels / (len(pairs) + sensor.channels)  # a few pairs prove little
        misfit += measured_misfit(pairs.readings + pairs.shifts - expected, pairs.readings, sensor)
    has_scale = measurement.absolute or measurement.units is not None
    doubts = Doubts(shading=max(measurement.shading, Doubts().shading))
    return _Scene(
        read=measurement.photo.read,
        shape=measurement.photo.shape,
        white=plan.units * plan.conditions.white,
        units=plan.units,
        quantity=plan.model.quantity,
        sensor=_with_least_noise(sensor, plan.conditions.white),
        misfit=misfit,
        doubts=doubts if has_scale else Doubts(shading=_ANY_SHADING),
        first_channels=measurement.first_channels,
    )


def _of_cube(cube: CubeSource, library: Cube | None, options: dict[str, Any]) -> _Scene:
    """Return a cube's usable bands as channels or, if it was recovered, the photo's channels."""
    given = {key for key, value in options.items() if value is not None and value is not False}
    if unused := sorted(given - {"noise"}):
        raise InputError(f"A cube is calibrated already. Leave out {some_of(unused)}.")
    grid, white = cube.wavelengths, white_level(cube)
    rows = [cube.window(span).data for span in sample_spans(cube)]
    is_used = np.isfinite(np.concatenate(rows)).sum(axis=(0, 1))
    is_used = is_used > is_used.max() / 2
    matrix = np.array(cube.metadata.get("matrix", ()), np.float32, ndmin=2)
    is_recovered = matrix.shape[1] == len(grid) and cube.metadata.get("quantity") == "reflectance"
    if not is_recovered:
        if library is not None:
            listed = on_grid(library.data, library.wavelengths, grid)
            is_used &= np.isfinite(listed).mean(axis=(0, 1)) > 0.5
        if is_used.sum() < min(3, len(grid)):
            raise InputError(
                f"The cube ({describe_grid(grid)}) has under three bands with data that the "
                "library covers. Check that both have their wavelengths in nm."
            )
        if not is_used.all():
            caveat(
                f"{np.sum(~is_used)} of the cube's {len(grid)} bands have no data or lie beyond "
                "the library's, so they are not used."
            )
        matrix, grid = np.eye(is_used.sum(), dtype=np.float32), grid[is_used]

    def read(span: slice) -> tuple[Array, Array | None]:
        strip = cube.window(span)
        return strip.data @ matrix.T if is_recovered else strip.data[..., is_used], strip.flags

    sensor = _with_least_noise(Sensor(matrix, grid, options.get("noise") or 0.0), 1.0)
    is_relative = cube.metadata.get("scale") == "relative"
    return _Scene(
        read=read,
        shape=(*cube.shape[:2], len(matrix)),
        white=white,
        units=white,
        quantity=cube.metadata.get("quantity"),
        sensor=sensor,
        misfit=_USUAL_MISFIT**2 * smooth_misfit(sensor),
        doubts=Doubts(shading=_ANY_SHADING) if is_relative else Doubts(),
    )


def _with_least_noise(sensor: Sensor, white: float) -> Sensor:
    levels = [noise.scaled(1 / white) for noise in sensor.noise]
    return sensor.with_noise([Noise(max(each.floor, _LEAST_NOISE), each.shot) for each in levels])


def _load_library(library: object) -> Cube:
    spectra = read_spectra(library) if isinstance(library, str | os.PathLike) else library
    if not isinstance(spectra, Cube):
        raise InputError(
            "The library's spectra have no wavelengths. Give a file, what read_spectra returns, "
            "or bandlift.Cube(spectra[:, None], wavelengths)."
        )
    if not 0 < (count := spectra.shape[0] * spectra.shape[1]) <= MOST_MATERIALS:
        raise InputError(f"The library has {count:,} spectra. Give 1 to {MOST_MATERIALS:,}.")
    values = spectra.data.reshape(count, 1, -1).astype(float)
    return Cube(values, spectra.wavelengths, metadata=spectra.metadata)


def _marked(scene: _Scene, regions: Any) -> tuple[_Scene, tuple[str, ...], Floats]:
    """Return the scene with the errors that marked materials show, and their names and readings.

    The calibration errs alike wherever a material is, so only its own variation counts.
    """
    found = _measured(scene, regions)
    if unread := [each.label for each in found if np.isnan(each.mean).any()]:
        raise InputError(
            f"Every pixel of {some_of(unread)} is clipped, without data or missing from a capture. "
            "Mark the material somewhere else."
        )
    is_named, readings, misses = isinstance(regions, Mapping), [], []
    marks = list(regions.values()) if is_named else np.unique(regions[regions != 0])
    for each, mark in list(zip(found, marks, strict=True))[:: 1 + len(found) // 32]:
        x, top, width, height = each.box
        for y in range(top, top + height, 1 + height // 8):
            row = scene.window(slice(y, y + 1), slice(x, x + width)).data[0]
            if np.ndim(mark) != 1:  # a mask or a label, which need not fill its box
                row = row[(np.asarray(mark)[y] if is_named else regions[y] == mark)[x : x + width]]
            if len(row := row[np.isfinite(row).all(axis=1)]):
                readings.append(mean := row.mean(axis=0))  # with little noise left in it
                shade = (mean @ each.mean) / (each.mean @ each.mean + 1e-12)
                misses.append(mean - shade * each.mean)
    # A further capture's noise includes its calibration's error, which cancels here. So every
    # channel gets the least noise of any.
    sensor = scene.sensor.with_noise(min(scene.sensor.noise, key=lambda noise: noise.shot))
    shape = -1, sensor.channels
    misfit = measured_misfit(np.reshape(misses, shape), np.reshape(readings, shape), sensor)
    scene = replace(
        scene,
        sensor=sensor,
        misfit=misfit + (_USUAL_MISFIT / 4) ** 2 * smooth_misfit(sensor),
        doubts=Doubts(shading=max(scene.doubts.shading, _ANY_SHADING / 4)),
        marked_pixels=min(each.pixels for each in found),
    )
    return scene, tuple(each.label for each in found), np.array([each.mean for each in found])


def _as_read(library: Cube, scene: _Scene) -> Floats:
    """Return what a scene's sensor would read of each spectrum, unless the two do not suit."""
    sensor, quantity = scene.sensor, library.metadata.get("quantity")
    if quantity and scene.quantity and quantity != scene.quantity:
        raise InputError(
            f"The library holds {quantity}, but the picture gives {scene.quantity}. Reflectance is "
            "radiance over that of a white reference: convert one of them."
        )
    spectra = on_grid(library.data[:, 0], library.wavelengths, sensor.wavelengths) / scene.units
    response = np.abs(sensor.matrix) / np.abs(sensor.matrix).sum(axis=1, keepdims=True)
    unknown = (~np.isfinite(spectra) @ response.T).max(axis=1)
    if len(short := np.flatnonzero(unknown > MOST_UNKNOWN)):
        names = spectrum_names(library)
        which = "its spectra" if len(short) == len(names) else some_of([names[n] for n in short])
        raise InputError(
            f"The library ({describe_grid(library.wavelengths)}) does not cover the camera's "
            f"range: up to {unknown.max():.0%} of a channel's response lies where there is no "
            f"value for {which}. Give spectra for {describe_grid(sensor.wavelengths)}."
        )
    if not BRIGHTEST / 100 < (peak := upper_level(spectra, 0.9)) < BRIGHTEST * 1.5:
        raise InputError(
            f"The library's values reach {peak * scene.units:.3g}, but white in the picture is "
            f"{scene.units:.3g}. Give both in the same units, such as reflectance in 0-1."
        )
    return np.asarray(fill_gaps(np.where(np.isinf(spectra), np.nan, spectra)) @ sensor.matrix.T)


def _measured(scene: _Scene, regions: Regions) -> list[Spectrum]:
    if not isinstance(regions, Mapping):
        found = label_spectra(scene, regions)
    elif not (found := [region_spectrum(scene, at, str(name)) for name, at in regions.items()]):
        raise InputError("The dict of regions is empty. Name at least one.")
    if mixed := [s.label for s in found if np.any(s.spread > _MIXED * (s.mean + 2 * DARK))]:
        caveat(f"The pixels of {some_of(mixed)} differ much. Check that each marks one material.")
    return found


def _sample(scene: _Scene) -> Floats:
    """Return readings from all over a picture, but not from its edges, where materials mix."""
    rows, columns, _ = scene.shape
    count = min(rows, max(int(np.sqrt(4 * _SAMPLE)), 2 * _SAMPLE // columns))
    readings, steps = [], []
    across = np.unique(np.linspace(0, columns - 1, 2 * _SAMPLE // count).astype(int))
    for y in ((np.arange(count) + 0.5) * rows / count).astype(int).tolist():
        row = scene.window(slice(y, y + 1)).data[0]
        left, right = (row.take(across + side, axis=0, mode="clip") for side in (-1, 1))
        readings.append(row[across])
        steps.append(np.abs(right - left).sum(axis=1) / (np.abs(right + left).sum(axis=1) + 1e-9))
    values, step = np.concatenate(readings), np.nan_to_num(np.concatenate(steps))
    is_read = np.isfinite(values).all(axis=1)
    values, step = values[is_read], step[is_read]
    values = values[step <= 2 * np.median(step)] if len(step) else values
    return np.asarray(values[:: 1 + len(values) // _SAMPLE])


def _of_pixels(scene: _Scene, names: tuple[str, ...], means: Floats, progress: Progress) -> Matches:
    matcher = scene.matcher(means, _sample(scene)).fitted()
    rows, columns, channels = scene.shape
    matcher = replace(matcher, uses_shortlists=rows * columns > 100 * len(means))
    alone = replace(matcher, channels=scene.first_channels)
    best, probability = np.empty((rows, columns), np.int32), np.empty((rows, columns), np.float32)
    # For none, each material and lastly the unread: pixels, and summed probabilities and readings.
    sums = np.zeros((channels + 2, len(names) + 2))
    for span in row_spans(rows, columns * (channels + 16)):
        values, flags = scene.readings(span)
        values = values.reshape(-1, channels)
        which, sure = matcher.best(values)
        if flags is not None and scene.first_channels:
            is_alone = flags.ravel() & np.uint8(Flag.UNMATCHED) > 0
            which[is_alone], sure[is_alone] = alone.best(values[is_alone])
        best[span], probability[span] = which.reshape(-1, columns), sure.reshape(-1, columns)
        bins = np.where(np.isnan(sure), len(names) + 1, which + 1).astype(np.intp)
        for total, term in zip(sums, (None, sure, *values.T), strict=True):
            total += np.bincount(bins, term, len(names) + 2)
        progress(span.stop, rows)

    def table() -> list[dict[str, Any]]:
        order = np.append(np.argsort(-sums[0, :-1], kind="stable"), len(names) + 1)
        order = order[sums[0, order] > 0]
        found, pixels = np.transpose(sums[1:, order] / sums[0, order]), sums[0, order].astype(int)
        which = np.where(order > len(names), -1, order - 1)
        found[which < 0, 1:] = np.nan  # unlisted materials have no one colour
        return _table(matcher, names, which, found[:, 0], found[:, 1:], pixels, np.ones(len(which)))

    return Matches(best, probability, names, (), matcher, table)


def _of_regions(scene: _Scene, names: tuple[str, ...], means: Floats, regions: Regions) -> Matches:
    found = _measured(scene, regions)
    asked, readings = tuple(s.label for s in found), np.array([s.mean for s in found])
    pixels = np.array([s.pixels for s in found])
    averaged = pixels.clip(1)
    if scene.marked_pixels:
        averaged = 1 / (1 / averaged + 1 / scene.marked_pixels)  # both means are noisy
        # Fit to the whole picture, as the regions in question may be of other materials.
        matcher = scene.matcher(means, _sample(scene)).fitted()
        matcher = replace(matcher, doubts=matcher.doubts._replace(odds=1.0))
    else:
        chosen = np.flatnonzero(np.isfinite(readings).all(axis=1))[:: 1 + len(asked) // _SAMPLE]
        matcher = scene.matcher(means, readings[chosen]).fitted(pixels[chosen])
    best, probability = matcher.best(readings, averaged)

    def table() -> list[dict[str, Any]]:
        rows = _table(matcher, names, best, probability, readings, pixels, averaged)
        return [{"region": name} | row for name, row in zip(asked, rows, strict=True)]

    return Matches(best, probability, names, asked, matcher, table)


def _table(
    matcher: Matcher,
    names: Sequence[str],
    best: Array,
    probability: Floats,
    readings: Floats,
    pixels: Array,
    averaged: Array,
) -> list[dict[str, Any]]:
    """Return a row for each answer. The other answers share what probability it leaves."""
    answers, rows = (*names, NONE), []
    for span in row_spans(len(best), len(answers)):
        for index, logs in enumerate(matcher.log_odds(readings[span], averaged[span]), span.start):
            is_read, sure = not np.isnan(probability[index]), float(probability[index])
            logs[best[index]] = -np.inf
            with np.errstate(invalid="ignore"):
                shares = np.nan_to_num((1 - sure) * np.exp(logs - np.logaddexp.reduce(logs)))
            row: dict[str, Any] = {
                "material": answers[best[index]] if is_read else UNREAD,
                "pixels": int(pixels[index]),
                "probability": round(sure, 3) if is_read else None,
            }
            others = np.argsort(-shares, kind="stable")[:2]
            for place, other in zip(("second", "third"), others, strict=True):
                share = round(float(shares[other]), 3) or None
                row |= {place: share and answers[other], f"{place} probability": share}
            rows.append(row)
    return rows
