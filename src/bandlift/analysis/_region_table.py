"""One table of regions for many cubes or photos, which are read one at a time."""

import json
import math
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, Unpack

import numpy as np
from numpy.typing import ArrayLike

from bandlift._aliases import Array, Floats, PathLike, Progress, no_progress
from bandlift._caveats import caveat, gathering
from bandlift._levels import CubeSource
from bandlift._strips import spread, stacked
from bandlift.analysis._cards import UsualCard, read_card
from bandlift.analysis._colour import illuminant_for_lab, lab_of
from bandlift.analysis._expression import named_expressions
from bandlift.analysis._indices import Index, IndexValue
from bandlift.analysis._regions import (
    Region,
    Spectrum,
    check_covers,
    label_spectra,
    region_spectrum,
)
from bandlift.analysis._sources import Labels, SourceFile, find_labels, find_sources
from bandlift.calibration._capture import Capture, Setup
from bandlift.cube import Cube
from bandlift.errors import InputError, some_of
from bandlift.formats._sensors import IlluminantSource, load_illuminant
from bandlift.formats.cubes import open_cube, read_cube
from bandlift.formats.frames._saved import open_series
from bandlift.models._base import Model, load_model
from bandlift.photo._forward import colour_bands
from bandlift.photo._options import Keywords, Options, resolve_options, takes_keywords
from bandlift.sensors._colorimetry import colour_difference
from bandlift.sensors._illuminant import Illuminant

Row: TypeAlias = dict[str, Any]
"""Cells by their column's heading. One that has no value is None, or is left out."""


@takes_keywords
def region_table(
    sources: PathLike | Sequence[PathLike],
    regions: Sequence[Region] = (),
    *,
    labels: PathLike | None = None,
    names: Sequence[str] = (),
    white_label: int | None = None,
    indices: Mapping[str, str] | Sequence[str] | None = None,
    wide: bool = False,
    lab_illuminant: IlluminantSource | None = None,
    wavelengths: ArrayLike | None = None,
    **options: Unpack[Keywords],
) -> Iterator[Row]:
    """Yield the table of ``bandlift spectrum``, for any number of cubes or photos.

    Photos are recovered in strips, and nothing is written. Among several files, a bad one is named
    in a `Caveat` at the end, and the rest are done. So is a photo whose white reference disagrees
    with the other photos'.

    Args:
        sources: Cubes, photos, or folders of them; or one restored clip.
        regions: Points, rectangles or masks, as for `region_spectrum`.
        labels: One label image for all sources; a folder with one named like each source; or a
            pattern such as ``"photos/{name}_mask.png"``.
        names: One for each region, and then for each label.
        white_label: The number of the label that marks the white reference, in place of `white`.
            It gets no row and no name.
        indices: Expressions by their names, as for `region_index`, or a list such as
            ``["PRI", "ARI"]``. There is then a row for each region and index, in place of spectra.
        wide: Whether to give one row for each region, with three columns for each index.
        lab_illuminant: For CIELAB. By default, each cube's own.
        wavelengths: For cubes that record none.
        **options: How the photos were taken, as for `recover`. `model` also serves cubes.

    Yields:
        Each row as a dict, so that ``pandas.DataFrame`` takes them.

    Example:
        >>> from bandlift import write_cube
        >>> write_cube(Cube([[[0.25, 0.5]]], [550, 650], [[[0.01, 0.01]]]), "leaves/first.hdr")
        >>> for row in region_table("leaves", [(0, 0)], indices={"redness": "R650/R550"}):
        ...     print(row["source"], row["index"], row["value"])
        leaves/first.hdr redness 2.0
    """
    paths = [sources] if isinstance(sources, str | os.PathLike) else sources
    marks = find_labels(labels, white_label, has_white=options.get("white") is not None)
    query = RegionQuery(
        paths, regions, marks, names, indices or (), wide, lab_illuminant, wavelengths, {**options}
    )
    return (row for result in query.results() for row in result.table)


class RegionResult(NamedTuple):
    """A region's spectrum, and any metamers (count, bands) that were drawn for it."""

    spectrum: Spectrum
    metamers: Floats | None = None

    @property
    def colours(self) -> Floats:
        """The mean spectrum and then the metamers, (1 + count, bands)."""
        return np.vstack([self.spectrum.mean, *([] if self.metamers is None else self.metamers)])


class Result(NamedTuple):
    """The regions of one cube, photo or frame. `table` is `rows`, or else their wide form."""

    source: str
    metadata: dict[str, Any]
    entries: list[RegionResult]
    illuminant: Illuminant | None
    rows: list[Row]
    table: list[Row]


@dataclass
class RegionQuery:
    """What to measure, and in what. The attributes are as for `region_table`, but for these.

    Attributes:
        keywords: Those of `recover`.
        follow: Whether regions move with what they show. It marks the source as a clip.
        metamers: How many to draw for each region, with `seed`.
        failures: Once it has run, the sources that were left out, by the reason.
    """

    paths: Sequence[PathLike]
    regions: Sequence[Region] = ()
    labels: Labels | None = None
    names: Sequence[str] = ()
    indices: Mapping[str, str] | Sequence[str] = ()
    wide: bool = False
    lab_illuminant: IlluminantSource | None = None
    wavelengths: ArrayLike | None = None
    keywords: dict[str, Any] = field(default_factory=dict)
    follow: bool = False
    metamers: int | None = None
    seed: int = 0
    failures: dict[str, list[str]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self._expressions = named_expressions(self.indices)

    @cached_property
    def sources(self) -> list[SourceFile]:
        """The cubes and photos."""
        return find_sources(self.paths, self.labels, self.wavelengths)

    @cached_property
    def is_clip(self) -> bool:
        """Whether the source is a time series, or a folder of restored frames."""
        from bandlift.formats.frames import is_clip

        if len(self.paths) != 1:
            return False
        path, first = Path(self.paths[0]), self.sources[0]
        if self.follow or first.path == path:
            return is_clip(path)
        with suppress(InputError), open_cube(first.path) as cube:
            return "frame" in cube.metadata and is_clip(path)
        return False

    def results(self, progress: Progress = no_progress) -> Iterator[Result]:
        """Refuse what would fail on every source, and then yield each one's result."""
        if not len(self.regions) and self.labels is None:
            raise InputError("Say where to look, with regions (--point, --rectangle) or --labels.")
        if self.follow and not self.is_clip:
            raise InputError(f"--follow is for one clip, and {some_of(self.paths)} is not one.")
        self._check_ahead()
        if self.is_clip:
            yield from self._of_clip(SourceFile(Path(self.paths[0]), is_photo=False))
            return
        for done, source in enumerate(self.sources):
            progress(done, len(self.sources))
            try:
                result = self._of_source(source)
            except InputError as error:
                self.failures.setdefault(str(error), []).append(source.name)
            else:
                yield result
        reasons = [
            f"Left out {some_of(names, most=50)}: {why}" for why, names in self.failures.items()
        ]
        if sum(map(len, self.failures.values())) == len(self.sources):
            raise InputError("\n".join(self.failures if len(reasons) == 1 else reasons))
        for reason in reasons:
            caveat(reason)

    @cached_property
    def _model(self) -> Model | None:
        return None if (model := self.keywords.get("model")) is None else load_model(model)

    @cached_property
    def _options(self) -> Options:
        keywords: Any = self.keywords | {"std": True, "model": self._model}
        options = resolve_options(**keywords)
        return options.for_several() if len(self.sources) > 1 else options

    @cached_property
    def _usual(self) -> UsualCard:
        """The usual white reference, from a sample of the photos."""
        readings = []
        for source in spread([source for source in self.sources if source.is_photo]):
            with suppress(InputError):  # which is reported when that photo's turn comes
                readings.append((setup := self._setup(source), read_card(setup)))
        return UsualCard(readings)

    def _setup(self, photo: SourceFile) -> Setup:
        white = self.labels.card(photo) if self.labels and self.labels.white else None
        return self._options.setup_of(Capture(photo.path, white=white))

    def _check_ahead(self) -> None:
        _ = self._model  # a bad model is refused now, and not once for each source
        if self.wide and not self.indices:
            raise InputError("A wide table has columns for indices. Name some (--index).")
        if self.lab_illuminant is not None:
            self.lab_illuminant = load_illuminant(self.lab_illuminant)
        photos = 0 if self.is_clip else sum(source.is_photo for source in self.sources)
        keywords = self.keywords | {"white_label": self.labels and self.labels.white}
        given = [key for key, value in keywords.items() if value is not None and value is not False]
        if not photos and (unused := [key for key in given if key not in ("model", "illuminant")]):
            raise InputError(
                f"--{unused[0].replace('_', '-')} says how a photo was taken, and there are only "
                "cubes here. Leave it out, or give the photos."
            )
        if photos:
            grid = self._options.wavelengths
            for expression in self._expressions.values() if photos == len(self.sources) else ():
                expression.weights(grid)

    def _opened(self, source: SourceFile) -> AbstractContextManager[CubeSource]:
        if not source.is_photo:
            return open_cube(source.path, self.wavelengths)
        setup = self._setup(source)
        if len(self.sources) > 2:  # one photo cannot outvote another
            self._usual.check(setup)
        return nullcontext(_Recovered(setup, self._options))

    def _of_source(self, source: SourceFile) -> Result:
        with gathering() as caveats, self._opened(source) as cube:
            spectra = self._spectra(cube, source)
            caveats = [*cube.metadata.get("caveats", ()), *caveats]
            metadata = cube.metadata | {"caveats": caveats}
            return self._result(source, metadata, spectra, self._illuminant(cube, source))

    def _of_clip(self, source: SourceFile) -> Iterator[Result]:
        from bandlift.analysis._time_course import measure_frames, time_unit
        from bandlift.formats.cubes import cubes_in

        if self.metamers is not None or self.wavelengths is not None:
            raise InputError("--metamers and --wavelengths are for cubes, not for a clip.")
        # `open_frames` would first list every band of every frame, which takes much memory.
        series = open_series(source.path)
        read: Callable[[Any], Cube] = series.read if series else read_cube
        frames = range(len(series.own)) if series else cubes_in(source.path)
        first, clip, regions = read(frames[0]), map(read, frames), list(self.regions)
        names = [spectrum.label for spectrum in self._spectra(first, source)]
        illuminant = self._illuminant(first, source)
        if self.labels is not None:
            image = self.labels.image(source)
            regions += [image == number for number in np.unique(image[image != 0])]
        unit, is_timed = time_unit([first.metadata, read(frames[-1]).metadata])
        for number, frame in enumerate(measure_frames(clip, regions, names, follow=self.follow)):
            result = self._result(source, *frame, illuminant)
            time = result.metadata.get("time", np.nan) if is_timed else number
            when = {"frame": number, f"time ({unit})": float(f"{time:.9g}")}
            rows, table = ([when | row for row in each] for each in (result.rows, result.table))
            yield result._replace(rows=rows, table=table)

    def _spectra(self, cube: CubeSource, source: SourceFile) -> list[Spectrum]:
        spectra, names = [region_spectrum(cube, region) for region in self.regions], self.names
        if self.labels is not None:
            path, image, card = self.labels.of(source), self.labels.image(source), self.labels.white
            check_covers(cube.shape, image, str(path))
            image = np.where(image == card, 0, image) if card else image
            if image.any() or not (spectra and card):
                spectra += label_spectra(cube, image, str(path))
            if names and image.any() and not self.labels.is_shared:
                numbers = np.unique(image[image != 0]).astype(int)
                numbers -= numbers > (card or np.inf)  # as the card has no name
                names = _names_by_number(names, len(self.regions), numbers, path)
        if names and len(names) != len(spectra):
            raise InputError(f"There are {len(spectra)} regions but {len(names)} names.")
        return [replace(s, label=name) for s, name in zip(spectra, names, strict=False)] or spectra

    def _illuminant(self, cube: CubeSource, source: SourceFile) -> Illuminant | None:
        """Return the illuminant for CIELAB. For a cube, `illuminant` can only mean this one."""
        chosen = self.lab_illuminant
        if chosen is None and not source.is_photo:
            chosen = self.keywords.get("illuminant")
        return None if self.indices else illuminant_for_lab(cube, chosen)

    def _result(
        self,
        source: SourceFile,
        metadata: dict[str, Any],
        spectra: Sequence[Spectrum],
        illuminant: Illuminant | None,
    ) -> Result:
        means = Cube([[s.mean for s in spectra]], spectra[0].wavelengths, metadata=metadata)
        entries = [RegionResult(each, self._metamers(means, x)) for x, each in enumerate(spectra)]
        if not self.indices:
            for doubt in () if illuminant is None else colour_bands(means).caveats:
                caveat(doubt)
                metadata = metadata | {"caveats": [*metadata.get("caveats", ()), doubt]}
            about = {"source": source.name} | _provenance(metadata)
            rows = [
                row for each in entries for row in _spectrum_rows(each, means, about, illuminant)
            ]
            return Result(source.name, metadata, entries, illuminant, rows, rows)
        each_index = (Index(means, each, self._model) for each in self._expressions.values())
        found = zip(*(index.of_regions(spectra) for index in each_index), strict=True)
        rows, wide = [], []
        for spectrum, values in zip(spectra, found, strict=True):
            first = {"source": source.name, "label": spectrum.label}
            cells: list[tuple[str, float | None]] = []
            for (name, expression), value in zip(self._expressions.items(), values, strict=True):
                numbers = {key: _cell(getattr(value, key)) for key in ("value", "low", "high")}
                row = first | {"index": name} | numbers | {"expression": expression.text}
                rows.append(row | _place(spectrum) | _provenance(metadata, value))
                cells += zip((name, f"{name} low", f"{name} high"), numbers.values(), strict=True)
            last = _place(spectrum) | _provenance(metadata, *values)
            wide.append(first | dict(cells) | last)
            if self.wide and len(wide[-1]) < len(first) + len(cells) + len(last):
                raise InputError("An index has the name of another column. Rename it.")
        return Result(source.name, metadata, entries, illuminant, rows, wide if self.wide else rows)

    def _metamers(self, means: Cube, x: int) -> Floats | None:
        if self.metamers is None:
            return None
        from bandlift.photo._metamers import metamers

        return metamers(means, x, 0, self.metamers, self._model, self.seed)


class _Recovered:
    """A photo as a `CubeSource`. Only the rows that are asked for are recovered."""

    def __init__(self, setup: Setup, options: Options) -> None:
        from bandlift.photo._plan import open_plan

        self._plan = plan = open_plan([setup], options)
        self.shape, self.wavelengths, self.metadata = plan.shape, plan.wavelengths, plan.metadata

    def window(self, rows: slice, columns: slice = slice(None)) -> Cube:
        strips = self._plan.strips(*rows.indices(self.shape[0])[:2])
        # A view would keep its strip's whole width in memory.
        return stacked([deepcopy(strip.window(slice(None), columns)) for strip in strips])


def _names_by_number(names: Sequence[str], others: int, numbers: Array, path: Path) -> list[str]:
    """Give label n the nth name after those of other regions, as an image may lack some labels."""
    own = names[others:]
    if len(numbers) == len(own) == 1:  # a plain mask, which is often painted 255
        return list(names)
    if numbers[0] < 1 or numbers[-1] > len(own):
        raise InputError(
            f"{path} has labels from {numbers[0]} to {numbers[-1]}, but there are names for "
            f"{len(own)}. Number the labels from 1, and name each."
        )
    return [*names[:others], *(own[number - 1] for number in numbers)]


def _spectrum_rows(
    entry: RegionResult, cube: Cube, about: Row, illuminant: Illuminant | None
) -> Iterator[Row]:
    """Yield rows for a region's mean, std, spread and metamers."""
    spectrum, colours = entry.spectrum, entry.colours
    cells: list[Row] = [{} for _ in colours]
    if illuminant is not None:
        lab = lab_of(colours, cube, illuminant)
        if entry.metamers is not None:
            lab = np.c_[lab, colour_difference(lab[0], lab)]
        for cell, numbers in zip(cells, lab.round(2) + 0, strict=True):  # + 0 turns -0 into 0
            cell["lamp"] = illuminant.name
            cell.update(zip(("L*", "a*", "b*", "dE00"), map(_cell, numbers), strict=False))
    statistics = [
        ("mean", cells[0], spectrum.mean),
        ("std", {}, spectrum.std),
        ("spread", {}, spectrum.spread if spectrum.pixels > 1 else None),
        *((f"metamer {n}", cells[n], colours[n]) for n in range(1, len(colours))),
    ]
    about = _place(spectrum) | about
    headings = [f"{nm:.10g}" for nm in spectrum.wavelengths.tolist()]
    for name, colour, values in statistics:
        if values is not None:
            bands = dict(zip(headings, map(_cell, values.tolist()), strict=True))
            yield {"label": spectrum.label, "statistic": name} | about | colour | bands


def _place(spectrum: Spectrum) -> Row:
    box: Row = dict(zip(("x", "y", "width", "height"), spectrum.box, strict=True))
    flags = "; ".join(str(flag.name).lower().replace("_", " ") for flag in spectrum.flags)
    return box | {"pixels": spectrum.pixels, "flags": flags}


def _provenance(metadata: Mapping[str, Any], *indices: IndexValue) -> Row:
    further = [text for index in indices for text in index.caveats]
    caveats = " ".join(dict.fromkeys([*metadata.get("caveats", ()), *further]))
    return {key: metadata.get(key) for key in ("quantity", "scale")} | {"caveats": caveats}


def _cell(value: float) -> float | None:
    return None if math.isnan(value) else float(f"{value:.7g}")


class Spool:
    """Rows kept on disk until the last has come, as only then are all the columns known."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile("w+", encoding="ascii")  # noqa: SIM115
        self._headings: dict[str, None] = {}

    def add(self, rows: Iterable[Row]) -> None:
        """Keep some rows."""
        for row in rows:
            self._headings |= dict.fromkeys(row)
            print(json.dumps(row), file=self._file)

    def __iter__(self) -> Iterator[list[Any]]:
        """Yield the heading, with the wavelengths last and in order, and then each row."""
        bands = {key: float(key) for key in self._headings if key.replace(".", "", 1).isdecimal()}
        heading = sorted(self._headings, key=lambda key: bands.get(key, 0))
        yield heading
        self._file.seek(0)
        for line in self._file:
            yield list(map(json.loads(line).get, heading))

    def close(self) -> None:
        """Delete the rows."""
        self._file.close()
