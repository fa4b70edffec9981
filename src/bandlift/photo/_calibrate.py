"""`calibrate`: a chart, or any readings with their measured spectra, to a profile."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias, Unpack

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Floats, PathLike
from bandlift._caveats import caveat
from bandlift._wavelengths import describe_grid, is_within
from bandlift.calibration._capture import Capture, PhotoSource, Setup
from bandlift.calibration._pairs import (
    READINGS,
    CoarseCube,
    Pairs,
    cell_pairs,
    joined,
    load_coarse,
    spot_pairs,
)
from bandlift.calibration._profile import Profile
from bandlift.calibration._profiling import kind_of_photo, profile_of_pairs, scored, stacked_pairs
from bandlift.calibration._sampling import exposure_white, sample_rows
from bandlift.calibration._spots import Spots, read_spots
from bandlift.cube import Cube, Flag, takes_xarray
from bandlift.errors import InputError, some_of
from bandlift.formats._collection import find_photos
from bandlift.formats._photos import Photo
from bandlift.formats._sheets import cell_text, is_text, read_rows
from bandlift.formats._spectra import is_table, read_spectra
from bandlift.formats.cubes import cubes_in
from bandlift.photo._options import (
    Keywords,
    Options,
    Photos,
    as_captures,
    resolve_options,
    takes_keywords,
)
from bandlift.photo._plan import measure, with_found_camera
from bandlift.registration._pose import MOST_CELLS
from bandlift.sensors._illuminant import filtered, standard_illuminant

Pair: TypeAlias = tuple[PhotoSource | Capture, PathLike | Cube | Spots]

_MOST_ROWS = 20_000
_NAME_HEADING = re.compile(r"(?i)^(name|label|sample|patch|id|index|no\.?|number)(\W(id|name))?$")


@takes_keywords
@takes_xarray
def calibrate(
    photo: Photos | None = None,
    *,
    pairs: PathLike | Iterable[Pair] | None = None,
    corners: ArrayLike | None = None,
    **keywords: Unpack[Keywords],
) -> Profile:
    """Measure a camera under an illuminant, from a chart or from other measured spectra.

    It fits the white and the flare, a developed photo's tone curve and saturation, the illuminant
    unless one is given, and the camera's spectral sensitivities unless they are given or a raw file
    names a measured body. Spectra of the subject's own kind also correct the model, and the
    profile keeps them for that. A chart's do not.

    Args:
        photo: A file, an array or a `Capture`, or several captures, as for `recover`.
        pairs: In place of `photo`, any number of these, all at one exposure: a photo with a cube
            of about the same view; a photo with its `Spots` or their table; readings (count,
            channels) or their table, with as many spectra; or a folder of photos with a folder of
            cubes or spot tables of the same names. One folder may hold both. The profile then
            gives cubes on these spectra's bands and scale.
        corners: The chart's four (x, y) corners, in any order. By default it is searched for.
        **keywords: As for `recover`. `chart_reference` describes any chart but the ColorChecker,
            and `spots` or `coarse` take the chart's place. `model` gives the bands and the errors
            that are reported.

    Returns:
        A profile for ``recover(other_photo, profile=profile)``. `Profile.save` keeps it. One from
        several captures serves as many captures of another scene, in the same order.

    Example:
        >>> import numpy as np
        >>> from bandlift import Cube, calibrate
        >>> grid, rng = np.arange(400, 701, 10), np.random.default_rng(0)
        >>> spectra = 0.4 + 0.3 * np.sin(grid / 50 + rng.uniform(0, 6, (3, 5, 1)))
        >>> spectra *= rng.uniform(0.2, 1, (3, 5, 1))
        >>> patches = spectra[..., 1:].reshape(3, 5, 5, 6).mean(axis=3)  # five channels
        >>> photo = np.kron(patches, np.pad(np.ones((16, 16)), 3)[..., None])
        >>> calibrate(photo, chart_reference=Cube(spectra, grid)).camera.curves.shape
        (5, 31)
    """
    if corners is not None:
        keywords["chart"] = corners
    if (photo is None) == (pairs is None):
        raise InputError("Give either a photo to calibrate from, or pairs (--pair).")
    options = resolve_options(**keywords)
    if isinstance(pairs, str | os.PathLike):
        pairs = [(pairs, pairs)]
    if photo is None:
        return _of_pairs(list(_listed(() if pairs is None else pairs)), options)
    first, *further = profiles = [_of_capture(capture, options) for capture in as_captures(photo)]
    if further and stacked_pairs(profiles, options.model) is not None:
        errors = scored(profiles, options.model)[0].errors
        first = replace(first, errors=errors, regression_errors=())
    return replace(first, further=tuple(further))


def _of_capture(capture: Capture, options: Options) -> Profile:
    if options.evidence is None:
        setup = options.setup.of(capture)
        setup = options.setup_of(replace(setup, chart=setup.chart or True))
        measurement = measure(setup, options.model)
        for assumed in measurement.assumptions.items:
            if assumed.doubt is not None:
                caveat(assumed.doubt)
        assert measurement.profile is not None
        return measurement.profile
    setup = _setup(capture, options)
    photo, measured = setup.open(setup.photo), (options.evidence.coarse, options.evidence.spots)
    pairs = joined([_in_photo(photo, each, MOST_CELLS) for each in measured if each is not None])
    pairs, name = pairs.on(options.model.wavelengths), Path(photo.name).name
    setup = with_found_camera(photo, setup)
    return profile_of_pairs(pairs, photo, setup, options.model, name, keeps_bands=False)


def _setup(capture: Capture, options: Options) -> Setup:
    """Return how the photo of some pairs was taken, unless it has references of other kinds."""
    setup = options.setup_of(capture)
    if setup.chart or setup.white is not None or setup.card is not None or setup.profile:
        raise InputError(
            "A profile from spots, cubes or readings takes no chart, white or other profile. "
            "Give one or the other."
        )
    if setup.filter is None:
        return setup
    illuminant = setup.illuminant or standard_illuminant("D65")
    return replace(setup, illuminant=filtered(illuminant, setup.filter))


def _of_pairs(listed: list[tuple[Any, Any]], options: Options) -> Profile:
    if options.evidence is not None:
        raise InputError("Each pair has its own spectra. Leave out spots and coarse.")
    sets: list[tuple[Pairs, Photo, Setup]] = []
    failures = []
    for number, (source, spectra) in enumerate(listed, 1):
        capture = as_captures([source] if isinstance(source, Capture) else source)[0]
        is_file = isinstance(capture.photo, str | os.PathLike)
        name = Path(str(capture.photo)).name if is_file else f"pair {number}"
        setup = _setup(capture, options)
        try:
            sets.append((*_read_pair(setup, spectra, name, len(listed)), setup))
        except InputError as error:
            if len(listed) == 1:
                raise
            failures.append(f"{name} is not used: {error}")
    if not sets:
        raise InputError(" ".join(["There is no pair to calibrate from.", *failures[:1]]))
    kinds = [kind_of_photo(photo.space, photo.shape[2], photo.camera_name) for _, photo, _ in sets]
    usual = Counter(kinds).most_common(1)[0][0]
    for (pairs, _, _), kind in zip(sets, kinds, strict=True):
        if kind != usual:
            failures.append(
                f"The photo of {pairs.names[0]} is {kind}, but others are {usual}. "
                "Give pairs from one camera, saved in one way."
            )
            if 2 * kinds.count(usual) <= len(kinds):
                raise InputError(failures[-1])
    sets = [each for each, kind in zip(sets, kinds, strict=True) if kind == usual]
    for failure in failures:
        caveat(failure)
    pairs, photo, setup = sets[0]
    source = name if len(listed) == 1 else f"{len(sets)} pairs"
    if len(sets) > 1:
        pairs = replace(joined(_on_shared_bands([each[0] for each in sets])), places=None)
    setup = with_found_camera(photo, setup)
    profile = profile_of_pairs(pairs, photo, setup, options.model, source, keeps_bands=True)
    return replace(profile, warnings=(*failures, *profile.warnings))


def _on_shared_bands(sets: list[Pairs]) -> list[Pairs]:
    """Return sets of pairs on those of the first one's bands that all of them cover."""
    bands = sets[0].wavelengths
    for pairs in sets:
        if not len(bands := bands[is_within(bands, pairs.wavelengths)]):
            raise InputError(
                f"The spectra of {pairs.names[0]} ({describe_grid(pairs.wavelengths)}) share no "
                "wavelength with the others'. Check that all are in nm."
            )
    if len(bands) < len(sets[0].wavelengths):
        caveat(f"Only {describe_grid(bands)} is in all the pairs, so the profile has those bands.")
    return [pairs.on(bands) for pairs in sets]


def _listed(given: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """Yield each pair, with those of folders matched by name."""
    for pair in given:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(
                "Give pairs as a list of (photo, cube), (photo, Spots) or (readings, spectra)."
            )
        photos, spectra = pair
        if not (isinstance(photos, str | os.PathLike) and Path(photos).is_dir()):
            yield photos, spectra
            continue
        if not (isinstance(spectra, str | os.PathLike) and Path(spectra).is_dir()):
            raise InputError(f"{photos} is a folder, so its cubes or spot tables must be one too.")
        tables = [path for path in sorted(Path(spectra).iterdir()) if is_table(path)]
        measured = {path.stem: path for path in (*tables, *cubes_in(spectra))}
        found = find_photos([photos], "").photos
        paths = [Path(path) for path in found if Path(path).parent == Path(photos).resolve()]
        stems = {path.stem for path in paths}
        alone = [path.name for path in paths if path.stem not in measured]
        if alone := alone + [path.name for stem, path in measured.items() if stem not in stems]:
            text = f"Nothing of the same name goes with {some_of(alone)}"
            if not stems & set(measured):
                raise InputError(f"{text}. Name each cube or spot table as its photo.")
            caveat(f"{text}, so those are not used.")
        yield from ((path, measured[path.stem]) for path in paths if path.stem in measured)


def _read_pair(setup: Setup, spectra: Any, name: str, count: int) -> tuple[Pairs, Photo]:
    """Return one of `count` pairs. If there are others, all its samples are left out together."""
    source, is_path = setup.photo, isinstance(spectra, str | os.PathLike)
    if isinstance(source, str | os.PathLike):
        has_rows = is_table(source)
    else:
        is_column = np.ndim(source) == 3 and np.shape(source)[1] == 1
        is_list = is_table(spectra) if is_path else getattr(spectra, "shape", (0, 0))[1] == 1
        is_frame = setup.pattern and np.shape(source)[1:] != (setup.pattern.channels,)
        has_rows = is_column or (np.ndim(source) == 2 and is_list and not is_frame)
    if has_rows:
        pairs, photo = _of_rows(setup, read_spectra(spectra) if is_path else spectra, name)
        names = tuple(f"{each} of {name}" for each in pairs.names) if count > 1 else pairs.names
        return replace(pairs, names=names), photo
    if is_path and is_table(spectra):
        spectra = read_spots(Path(spectra))
    photo = replace(setup.open(source), name=name)
    measured = spectra if isinstance(spectra, Spots) else load_coarse(spectra, None)
    pairs = _in_photo(photo, measured, int(np.clip(2 * MOST_CELLS // count, 64, MOST_CELLS)))
    if count > 1:
        pairs = replace(pairs, names=(name,) * len(pairs), groups=np.zeros(len(pairs), int))
    return pairs, photo


def _in_photo(photo: Photo, measured: Spots | CoarseCube, most: int) -> Pairs:
    """Return spots, or a cube's cells in sixteen blocks, as neighbours share their errors."""
    if isinstance(measured, Spots):
        white = exposure_white(sample_rows(photo))
        pairs, useless = spot_pairs(measured, photo, white, measured.wavelengths)
        for index, reason in useless.items():
            caveat(f"Spot {pairs.names[index]} of {photo.name} is set aside: {reason}.")
        if len(useless) == len(pairs):
            raise InputError(f"None of the spots in {photo.name} can be used. Measure others.")
        return pairs.only(np.setdiff1d(np.arange(len(pairs)), list(useless)))
    pairs, scan = cell_pairs(measured, photo, most)
    rows, columns = (np.argwhere(scan.is_paired) * 4 // scan.is_paired.shape).T
    names = tuple(f"block {x + 1},{y + 1}" for x, y in zip(columns, rows, strict=True))
    return replace(pairs, names=names, groups=4 * rows + columns)


def _of_rows(setup: Setup, spectra: Any, name: str) -> tuple[Pairs, Photo]:
    """Return readings beside as many spectra, and those readings as a photo of one column."""
    if not isinstance(spectra, Cube):
        raise InputError(
            f"The spectra of {name} have no wavelengths. Give a file, what read_spectra returns, "
            "or bandlift.Cube(spectra[:, None], wavelengths)."
        )
    names: list[str] = []
    values = setup.photo
    if isinstance(values, str | os.PathLike):
        names, values = _read_readings(Path(values))
    column = np.reshape(values, (len(np.asarray(values)), 1, -1))
    measured = np.reshape(spectra.data, (-1, len(spectra.wavelengths)))
    if len(column) != len(measured) or len(column) > _MOST_ROWS:
        raise InputError(
            f"There are {len(column):,} readings and {len(measured):,} spectra in {name}. Give a "
            f"row of channels for each spectrum, in the same order, and at most {_MOST_ROWS:,}."
        )
    labels = spectra.metadata.get("labels") or []
    if names and len(set(names)) == len(names) and set(names) == set(labels):
        measured = measured[[labels.index(each) for each in names]]
    names = names or labels
    if len(set(names)) != len(column):
        names = [f"row {row + 1}" for row in range(len(column))]
    photo = replace(replace(setup, mosaic=False).open(column, channels=column.shape[2]), name=name)
    pixels, flags = photo.read(slice(0, len(column)))
    is_usable = np.isfinite(pixels[:, 0]).all(axis=1) & np.isfinite(measured).any(axis=1)
    if flags is not None:
        is_usable &= flags[:, 0] & Flag.CLIPPED == 0
    pairs = Pairs.of(READINGS, names, pixels[:, 0], measured, spectra.wavelengths)
    if not is_usable.all():
        caveat(f"Not used, as clipped or empty: {some_of(pairs.only(~is_usable).names)} of {name}.")
    return pairs.only(is_usable), photo


def _read_readings(path: Path) -> tuple[list[str], Floats]:
    """Return the names, if any, and the channels of a table with a row for each sample."""
    rows = read_rows(path)
    width = Counter(map(len, rows)).most_common(1)[0][0]
    rows = [row for row in rows if len(row) > width / 2]  # which leaves out titles and notes
    cells = np.array([[*row, *[""] * width][:width] for row in rows], object)
    values = np.array([[c if isinstance(c, float) else np.nan for c in row] for row in cells])
    is_number = np.isfinite(values).mean(axis=0) > 0.5
    # Channels may be headed by numbers, such as their wavelengths, which are whole and ascend.
    first, rest = values[0, is_number], values[1:, is_number]
    is_counted = np.all(first % 1 == 0) and np.all(np.diff(first) > 0) and np.any(rest % 1 > 0)
    headings = [""] * width
    if is_counted or np.isnan(first).mean() > 0.5 or _NAME_HEADING.search(str(cells[0, 0])):
        headings, cells, values = list(map(str, cells[0])), cells[1:], values[1:]
        if len(cells) and all(map(is_text, cells[0, is_number])):  # a row of units
            cells, values = cells[1:], values[1:]
    is_number &= [not _NAME_HEADING.search(heading) for heading in headings]
    if not is_number.any() or not len(cells):
        raise InputError(
            f"{path} is not a table of readings. It needs a row for each sample, with an optional "
            "name and a number for each channel."
        )
    texts = [column for column in np.flatnonzero(~is_number) if any(cells[:, column] != "")]
    if texts[1:]:
        unused = [headings[column] or column + 1 for column in texts[1:]]
        caveat(f"These columns of {path.name} are not used: {some_of(unused)}.")
    names = list(map(cell_text, cells[:, texts[:1]].ravel()))
    return names, values[:, is_number]
