"""The public data sets: where to get each, how it is laid out, and how its values are scaled."""

import re
from dataclasses import dataclass
from glob import escape
from pathlib import Path

import numpy as np

from bandlift._aliases import Floats
from bandlift._wavelengths import TOLERANCE, describe_grid
from bandlift.cube import Cube
from bandlift.errors import InputError
from bandlift.evaluation._scoring import on_grid
from bandlift.formats.containers.names import files_below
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


def find_scenes(dataset: DataSet, folder: Path | None) -> list[SceneFile]:
    """Return the scenes in a folder, or say where to get them."""
    paths = []
    if folder is not None and folder.is_dir():
        paths = _matlab_files(folder) if dataset.is_matlab else cubes_in(folder)
    if folder is None or not paths:
        cause = "No folder was named" if folder is None else f"There are no scenes in {folder}"
        raise InputError(
            f"{cause}. Download {dataset.name} from {dataset.address} and name a folder that "
            f"holds {dataset.layout}."
        )
    domains = (path.relative_to(folder).parts[:-1] or ("",) for path in paths)
    return [SceneFile(scene_name(p), parts[0], p) for p, parts in zip(paths, domains, strict=True)]


def scene_name(path: Path) -> str:
    """Return the name of the scene in a file or folder."""
    name = path.name if path.is_dir() and path.suffix != ".zarr" else path.stem
    return name.removesuffix("_ms")


def name_key(name: str) -> str:
    """Return a name without case or punctuation, so that different spellings compare equal."""
    return re.sub(r"[\W_]", "", name.casefold().removesuffix("_ms"))


def read_on_grid(path: Path, grid: Floats, *assumed: Floats) -> Cube:
    """Return a file's bands on a grid. One that records none must match an `assumed` grid."""
    try:
        cube = read_cube(path)
    except NoWavelengths:
        cube = _read_assuming(path, [*assumed, grid])
    if cube.wavelengths[0] > grid[0] + TOLERANCE or cube.wavelengths[-1] < grid[-1] - TOLERANCE:
        raise InputError(
            f"{path} covers {describe_grid(cube.wavelengths)}, but this protocol scores "
            f"{describe_grid(grid)}. Check that it belongs to this data set."
        )
    return on_grid(cube, grid)


def _read_assuming(path: Path, grids: list[Floats]) -> Cube:
    try:
        return read_cube(path, grids[0])
    except InputError:
        if len(grids) == 1:
            raise
        return _read_assuming(path, grids[1:])


def load_scene(dataset: DataSet, scene: SceneFile, grid: Floats) -> Cube:
    """Return a scene on a protocol's bands, in float32 and about 0-1. Masked pixels are NaN."""
    cube = without_border(
        read_on_grid(scene.path, grid, dataset.wavelengths), dataset.border, scene.path
    )
    largest = float(np.max(cube.data, where=np.isfinite(cube.data), initial=0))
    if not largest:
        raise InputError(f"{scene.path} is all black or masked. Move it out of the folder.")
    full_scale = dataset.full_scale or largest
    if not 1e-3 < largest / full_scale < 10:
        raise InputError(
            f"{scene.path} reaches {largest:g}, but {dataset.name} is scaled 0-{full_scale:g}. "
            "Use the files as they were published."
        )
    data = np.divide(cube.data, full_scale, dtype=np.float32, order="C")
    return Cube(data, grid, metadata={"quantity": dataset.quantity, "source": scene.name})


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


def _matlab_files(folder: Path) -> list[Path]:
    """Return the MATLAB files in a folder and below it, in natural order."""
    return [path for path in files_below(folder, _LINKS) if path.suffix.lower() == ".mat"]
