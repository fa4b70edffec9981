"""The public data sets, the protocols that run on them, and the figures published under each."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from glob import escape
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bandlift._aliases import Floats
from bandlift._wavelengths import describe_grid, is_within
from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.evaluation._scoring import on_grid
from bandlift.formats._names import files_below
from bandlift.formats.cubes import cubes_in, read_cube
from bandlift.formats.cubes._stored import NoWavelengths

_LINKS = 3  # People link scenes into domains. This many in one path bounds a loop of them.


@dataclass(frozen=True)
class DataSet:
    """A published set of cubes with 31 bands, 10 nm apart.

    Attributes:
        name: What reports call it.
        address: Where to download it.
        layout: What its folder should hold.
        scaling: How its values are brought to 0-1, in words.
        full_scale: What they are divided by, or None for each scene's own largest value.
        first_band: In nm.
        quantity: What the values are.
        border: The pixels dropped from each side on reading.
        is_matlab: Whether its scenes are ``.mat`` files, at any depth.
    """

    name: str
    address: str
    layout: str
    scaling: str
    full_scale: float | None = 1.0
    first_band: float = 400.0
    quantity: str = "radiance"
    border: int = 0
    is_matlab: bool = True

    @property
    def wavelengths(self) -> Floats:
        """Every band, in nm."""
        return self.first_band + 10.0 * np.arange(31)


CAVE = DataSet(
    "CAVE",
    "https://www.cs.columbia.edu/CAVE/databases/multispectral/",
    "one folder for each scene, such as balloons_ms/balloons_ms/balloons_ms_01.png to _31.png",
    "0-1 by bit depth",
    quantity="reflectance",
    border=8,  # it holds five dead columns
    is_matlab=False,
)
ICVL = DataSet(
    "ICVL",
    "https://icvl.cs.bgu.ac.il/hyperspectral/",
    "a subfolder for each domain with its 31-band .mat files (rad, bands), such as park/a.mat",
    "counts divided by 4095",
    full_scale=4095.0,
)
HARVARD = DataSet(
    "Harvard",
    "https://vision.seas.harvard.edu/hyperspec/download.html",
    "the subfolders indoor and outdoor, each with its .mat files (ref, lbl) and calib.txt",
    "divided by calib.txt where present, then by the scene's largest unmasked value",
    full_scale=None,
    first_band=420.0,
)
ARAD_1K = DataSet(
    "ARAD_1K",
    "https://codalab.lisn.upsaclay.fr/competitions/721",
    "ARAD_1K_0001.mat to ARAD_1K_0950.mat (cube, bands), in any subfolders",
    "as stored, in 0-1",
)


@dataclass(frozen=True)
class SceneFile:
    """Where one scene of a data set is stored. Its `domain` is its subfolder, if it has one."""

    name: str
    domain: str
    path: Path

    def saved_in(self, folder: Path, suffix: str) -> Path:
        """Return the place in a folder for a file that is made from it."""
        return folder / self.domain / f"{scene_name(self.path)}{suffix}"


def find_scenes(dataset: DataSet, folder: Path | None) -> list[SceneFile]:
    """Return the scenes in a folder, in natural order, or say where to get them."""
    paths = []
    if folder is not None and folder.is_dir():
        matlab = (path for path in files_below(folder, _LINKS) if path.suffix.lower() == ".mat")
        paths = list(matlab) if dataset.is_matlab else cubes_in(folder)
    if folder is None or not paths:
        cause = "No folder was named" if folder is None else f"There are no scenes in {folder}"
        raise InputError(
            f"{cause}. Download {dataset.name} from {dataset.address} and name a folder that "
            f"holds {dataset.layout}."
        )
    return [
        SceneFile(scene_name(p), "".join(p.parent.relative_to(folder).parts[:1]), p) for p in paths
    ]


def scene_name(path: Path) -> str:
    """Return the name of the scene in a file or folder."""
    name = path.name if path.is_dir() and path.suffix != ".zarr" else path.stem
    return name.removesuffix("_ms")


def name_key(name: str) -> str:
    """Return a name without case or punctuation, so that different spellings compare equal."""
    return re.sub(r"[\W_]", "", name.casefold().removesuffix("_ms"))


def without_border(cube: Cube, border: int, name: object) -> Cube:
    """Return a cube with `border` pixels cut from each side. `name` is for the message."""
    rows, columns, _ = cube.shape
    if min(rows, columns) <= 2 * border:
        raise InputError(
            f"{name} is only {columns} x {rows} pixels, and this protocol drops {border} from "
            "each side. Use the scenes at their full size."
        )
    return cube.window(slice(border, rows - border), slice(border, columns - border))


def file_stamps(cube: Path) -> list[tuple[str, int, int]]:
    """Return the name, size and time of every file that affects what a cube reads as."""
    if cube.is_dir():
        files = list(files_below(cube, _LINKS))
    else:
        files = [cube, *cube.parent.glob(f"{escape(cube.stem)}.*"), cube.with_name("calib.txt")]
    found = {str(path.resolve()): path.stat() for path in files if path.is_file()}
    return sorted((name, stat.st_size, stat.st_mtime_ns) for name, stat in found.items())


Published = Mapping[str, Mapping[str, tuple[float, ...]]]
"""For each scene or domain, each method's value of each of the protocol's metrics."""


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """How a data set is split, cut and scored.

    Attributes:
        name: The command that runs it.
        title: The heading of its report.
        dataset: What it runs on.
        design: Where the training scenes come from: any other scene, the test scene's domain,
            another domain, or the challenge's training set.
        training_scenes: How many train each model, at most.
        metrics: The keys of `score` that its tables show.
        bands: Which of the data set's bands are kept.
        margin: The pixels on each side that are recovered but not scored.
        methods: Those that run unless others are named. If empty, every one.
        settings: For the methods that have them.
        published: Others' figures. A method named as one of ours is the paper's run of it.
        source: Where those were published.
        comparability: How far they can be compared with ours.
    """

    name: str
    title: str
    dataset: DataSet
    design: Literal["scenes", "within", "across", "challenge"]
    training_scenes: int
    metrics: tuple[str, ...] = ("rmse_255", "sam")
    bands: slice = field(default_factory=lambda: slice(2, -1))
    margin: int = 0
    methods: tuple[str, ...] = ()
    settings: Mapping[str, int] = field(default_factory=dict)
    published: Published
    source: str
    comparability: str

    @property
    def wavelengths(self) -> Floats:
        """The bands that are trained on, photographed and scored, in nm."""
        return self.dataset.wavelengths[self.bands]

    def read(self, path: Path) -> Cube:
        """Return a file on those bands. One that records none has them, or all the data set's."""
        grid = self.wavelengths
        try:
            cube = read_cube(path)
        except NoWavelengths:
            try:
                cube = read_cube(path, self.dataset.wavelengths)
            except InputError:
                cube = read_cube(path, grid)
        if not is_within(grid, cube.wavelengths).all():
            raise InputError(
                f"{path} covers {describe_grid(cube.wavelengths)}, but this protocol scores "
                f"{describe_grid(grid)}. Check that it belongs to this data set."
            )
        return on_grid(cube, grid)

    def load(self, scene: SceneFile) -> Cube:
        """Return a scene without its border, in float32 and about 0-1. Masked pixels are NaN."""
        cube = without_border(self.read(scene.path), self.dataset.border, scene.path)
        largest = float(np.max(cube.data, where=np.isfinite(cube.data), initial=0))
        if not largest:
            raise InputError(f"{scene.path} is all black or masked. Move it out of the folder.")
        full_scale = self.dataset.full_scale or largest
        if not 1e-3 < largest / full_scale < 10:
            raise InputError(
                f"{scene.path} reaches {largest:g}, but {self.dataset.name} is scaled "
                f"0-{full_scale:g}. Use the files as they were published."
            )
        data = np.divide(cube.data, full_scale, dtype=np.float32, order="C")
        metadata = {"quantity": self.dataset.quantity, "source": scene.name}
        return Cube(data, self.wavelengths, metadata=metadata)

    def published_beside(self, groups: Sequence[str]) -> dict[str, Any]:
        """Return the published figures as rows of results, with groups spelt as these are."""
        spelt = {name_key(group): group for group in groups}
        figures = [
            {"group": spelt.get(name_key(group), group), "method": method}
            | dict(zip(self.metrics, values, strict=True))
            for group, methods in self.published.items()
            for method, values in methods.items()
        ]
        return {"source": self.source, "comparability": self.comparability, "figures": figures}


def _table(methods: str, rows: Mapping[str, tuple[float, ...]], first_unit: float = 1) -> Published:
    """Read rows as the paper prints them: each method's error, and then each method's SAM."""
    names = methods.split()
    table = {}
    for group, row in rows.items():
        errors, angles = np.reshape(row, (2, -1)).tolist()
        scores = zip(names, errors, angles, strict=True)
        table[group] = {name: (round(error * first_unit, 6), sam) for name, error, sam in scores}
    return table


_AKHTAR_MIAN = "Akhtar and Mian, Hyperspectral recovery from RGB images using Gaussian processes"
_CAMERA = (
    "The paper takes its Nikon D700 from the image-fusion literature, whose red channel still "
    "responds at 700 nm, unlike the measured camera's. Only a run with those sensitivities matches."
)
_TABLE_1 = {  # gp, dl, arad and SR
    "feathers": (7.89, 8.11, 9.17, 6.23, 12.02, 12.73, 15.06, 11.19),
    "real_and_fake_peppers": (5.74, 7.18, 7.64, 4.51, 16.34, 16.80, 18.45, 12.64),
    "pompoms": (7.28, 7.84, 9.08, 6.99, 9.09, 9.29, 10.42, 8.86),
    "clay": (8.01, 9.07, 8.44, 7.12, 14.82, 14.88, 16.78, 12.01),
    "thread_spools": (6.22, 6.76, 7.01, 5.97, 16.15, 15.72, 18.88, 14.43),
    "glass_tiles": (6.68, 7.10, 7.71, 5.91, 11.71, 12.48, 13.37, 9.01),
    "fake_and_real_lemons": (3.42, 4.01, 5.03, 3.00, 18.14, 19.13, 22.99, 10.83),
}
_PEPPERS = (
    'Its "yellow peppers" is assumed to be `real_and_fake_peppers`, as no scene has that name.'
)
_TABLE_2 = {  # gp, dl and arad
    "park": (8.63, 9.83, 11.23, 5.03, 5.57, 6.16),
    "green house": (7.42, 7.53, 9.19, 3.93, 4.01, 5.33),
    "outdoor": (7.04, 8.64, 8.96, 3.76, 3.93, 4.60),
    "floral": (7.45, 7.72, 8.10, 4.46, 4.66, 5.20),
    "beach": (4.29, 4.31, 5.14, 2.29, 2.51, 3.19),
    "objects": (1.48, 1.80, 1.98, 0.78, 0.97, 1.13),
}
_TABLE_3 = {  # gp and arad
    "floral from outdoor": (9.68, 11.60, 5.22, 6.62),
    "floral from green house": (10.28, 10.77, 5.51, 6.00),
}
_TABLE_4 = {"outdoor": (4.36, 6.81, 3.67, 4.62), "indoor": (2.78, 3.50, 7.13, 7.36)}

_CAVE = Protocol(
    name="cave",
    title="CAVE",
    dataset=CAVE,
    design="scenes",
    training_scenes=5,
    published=_table("gp dl arad SR", _TABLE_1),
    source=f"Table 1 of {_AKHTAR_MIAN}",
    comparability="Roughly comparable, scene by scene. The bands are the same, but the paper does "
    f"not name its five training scenes, and mentions no border. {_PEPPERS} {_CAMERA} Its SR is "
    "given a coarse cube of the test scene. So is our fusion, which is another method.",
)
_FUSION = replace(
    _CAVE,
    name="fusion",
    title="CAVE, fused with a coarse cube",
    dataset=replace(CAVE, border=16),  # which leaves whole blocks of 32 pixels
    bands=slice(None),
    methods=("mixture", "fusion"),
    published={scene: {"SR": row["SR"]} for scene, row in _CAVE.published.items()},
    comparability="Its SR column is only roughly comparable: that table has 28 bands and no "
    f"border, and does not state its ratio. {_PEPPERS} {_CAMERA}",
)
_ICVL = Protocol(
    name="icvl",
    title="ICVL, within domains",
    dataset=ICVL,
    design="within",
    training_scenes=4,
    metrics=("relative_rmse", "sam"),
    settings={"atoms": 2000},
    published=_table("gp dl arad", _TABLE_2, first_unit=0.01),
    source=f"Table 2 of {_AKHTAR_MIAN}",
    comparability="Only the ranking is comparable. The paper does not list the scenes of its "
    f"domains, and gives no formula for relative RMSE. {_CAMERA}",
)
_ICVL_CROSS = replace(
    _ICVL,
    name="icvl-cross",
    title="ICVL, across domains",
    design="across",
    training_scenes=5,
    published=_table("gp arad", _TABLE_3, first_unit=0.01),
    source=f"Table 3 of {_AKHTAR_MIAN}",
)
_HARVARD = Protocol(
    name="harvard",
    title="Harvard",
    dataset=HARVARD,
    design="within",
    training_scenes=7,
    published=_table("gp arad", _TABLE_4),
    source=f"Table 4 of {_AKHTAR_MIAN}",
    comparability="Only the ranking is comparable. The paper does not name its scenes, nor say how "
    f"it brought radiance to 0-255, which sets the size of RMSE. {_CAMERA}",
)
_VALIDATION = {
    "HSCNN+": (0.3814, 0.0588, 26.36),
    "AWAN": (0.2500, 0.0367, 31.22),
    "MST++": (0.1645, 0.0248, 34.32),
}
_NTIRE = Protocol(
    name="ntire2022",
    title="NTIRE 2022 on ARAD_1K",
    dataset=ARAD_1K,
    design="challenge",
    training_scenes=900,
    metrics=("mrae", "rmse", "psnr"),
    bands=slice(None),
    margin=128,
    published={"validation": _VALIDATION},
    source="the validation table in the README of MST++, by Cai and others",
    comparability="Comparable only with another tool's results that were made from the challenge's "
    "own JPEGs, on all 50 validation scenes. The methods that run here are given noise-free linear "
    "photos and the camera's sensitivities, which is a much easier task.",
)
PROTOCOLS = {each.name: each for each in (_CAVE, _FUSION, _ICVL, _ICVL_CROSS, _HARVARD, _NTIRE)}
