"""The interactive page: one HTML file that holds its data, script and styles."""

import base64
import hashlib
import html
import math
import os
import re
import tempfile
import webbrowser
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import TypeAlias

from numpy.typing import ArrayLike

from bandlift._aliases import PathLike, Progress, no_progress
from bandlift._levels import CubeSource, sample_spans, white_level
from bandlift.cube import Cube, takes_xarray
from bandlift.errors import InputError
from bandlift.evaluation._scoring import CubeOrPath, comparison_grid, opened
from bandlift.formats._output import check_vacant, write_text
from bandlift.viewer._contents import (
    Matched,
    Suggested,
    Track,
    material_map,
    pack_contents,
    suggested_spots,
)

Viewable: TypeAlias = CubeOrPath | Iterable[CubeOrPath]
"""A cube or its path; or a video, as a list of those or the path of their folder."""

MEGABYTES, NOTEBOOK_MEGABYTES = 25, 5
MAX_FRAMES, MAX_TRACKS = 60, 6
# The most (spectra, unpacked bytes) in one frame of all tracks. The first pair keeps a page quick
# to open. The second is what a browser can hold, for those who allow more than `MEGABYTES`.
QUICK_LIMITS = (1_100_000, 64_000_000)
BROWSER_LIMITS = (50_000_000, 1_000_000_000)

_STYLES = ("theme", "layout", "picture", "spectra", "report", "controls", "screens")
_IMPORT = re.compile(r'^import [^;]*? from "\./([\w-]+\.js)";\n', re.MULTILINE)


@dataclass(frozen=True)
class WebPage:
    """A page's HTML, and sentences that say what was left out to make it fit."""

    html: str
    notes: list[str]

    def write(self, path: PathLike | None, *, overwrite: bool = False) -> Path:
        """Save the page. With no path, it goes to a new temporary folder that only you can read."""
        target = Path(path or Path(tempfile.mkdtemp(prefix="bandlift-")) / "view.html")
        write_text(self.html, target, overwrite=overwrite)
        return target


@takes_xarray
def view(
    *cubes: Viewable,
    truth: Viewable | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    names: Sequence[str] | None = None,
    frames: slice = slice(None),
    megabytes: float = MEGABYTES,
    wavelengths: ArrayLike | None = None,
    suggested: "Suggested | None" = None,
    matches: "Matched | None" = None,
) -> Path:
    """Make a self-contained page for exploring cubes.

    Args:
        cubes: Each is a `Cube` or its path, or a video: a list of those, or the path of their
            folder. Several are shown side by side. Files are read in strips, so may exceed memory.
        truth: What to score them against. Without it, several cubes are compared with the first.
        out: Where to write the page. Without it, a temporary page opens in the browser.
        overwrite: Whether to replace a file that exists.
        names: A caption for each of `cubes`.
        frames: Which frames of a video to show. More than 60 are thinned.
        megabytes: The page's largest size. Pixels are binned until it fits, and the page says so.
            Up to the default they are also binned to 1.1 million spectra, so that it opens quickly.
        wavelengths: In nm, for files that record none.
        suggested: Spots to mark on the first cube: the result of `rank_spots`, or its table. Or
            (x, y) as from `suggest_spots`, in the pixels of the photo that the cube was recovered
            from, or else in the cube's own. Spots that a cube was recovered with are always marked.
        matches: A map of materials to show on the first cube: the result of `match` for that cube
            or its photo, or the label image that it saved.

    Returns:
        The page's path.

    Example:
        >>> import numpy as np
        >>> cube = Cube(np.full((4, 6, 31), 0.5), range(400, 701, 10))
        >>> view(cube, out="grey.html").name
        'grey.html'
    """
    check_destination(out, overwrite=overwrite)
    page = build_page(cubes, truth, names, frames, megabytes, wavelengths, suggested, matches)
    path = page.write(out, overwrite=overwrite)
    if out is None:
        webbrowser.open(path.as_uri())
    return path


def notebook_html(cube: Cube) -> str:
    """Return the page inside a frame that cannot touch the notebook, and small enough to save."""
    if not cube.data.size:
        return f"<pre>{html.escape(repr(cube))}</pre>"
    page = build_page([cube], megabytes=NOTEBOOK_MEGABYTES)
    return (
        '<iframe title="Spectral cube" sandbox="allow-scripts allow-downloads" '
        f'style="width:100%;height:760px;border:0" srcdoc="{html.escape(page.html)}"></iframe>'
    )


def check_destination(path: PathLike | None, *, overwrite: bool) -> None:
    """Refuse a place for the page before the work of making it."""
    if path is not None:
        if Path(path).suffix.lower() not in (".html", ".htm"):
            raise InputError(f"{path} would be a web page, so end its name in .html.")
        check_vacant(path, overwrite=overwrite)


def build_page(
    cubes: Sequence[Viewable],
    truth: Viewable | None = None,
    names: Sequence[str] | None = None,
    frames: slice = slice(None),
    megabytes: float = MEGABYTES,
    wavelengths: ArrayLike | None = None,
    suggested: "Suggested | None" = None,
    matches: "Matched | None" = None,
    progress: Progress = no_progress,
) -> WebPage:
    """Return the page for the arguments of `view`."""
    if not 0.5 <= megabytes <= 400:
        raise InputError(f"A page can be 0.5 to 400 megabytes, not {megabytes:g}.")
    with ExitStack() as open_files:
        tracks = _find_tracks(open_files, cubes, truth, names, wavelengths)
        if suggested is not None:
            tracks[0].suggested = suggested_spots(suggested, tracks[0])
        if matches is not None:
            tracks[0].materials = material_map(matches, tracks[0])
        title = ", ".join(track.name for track in tracks[: len(cubes)])
        identity = _identity(tracks[0].first)
        shell_size = len(_document(title, identity, "").encode(errors="replace"))
        room = int(megabytes * 1e6 - 1.1 * shell_size)  # Windows lengthens line ends
        limits = BROWSER_LIMITS if megabytes > MEGABYTES else QUICK_LIMITS
        contents, notes = pack_contents(tracks, _thinned(tracks, frames), room, limits, progress)
    return WebPage(_document(title, identity, contents), notes)


def _find_tracks(
    open_files: ExitStack,
    cubes: Sequence[Viewable],
    truth: Viewable | None,
    names: Sequence[str] | None,
    wavelengths: ArrayLike | None,
) -> list[Track]:
    """Return a track for each cube, then one for the truth, once they are known to match."""

    def track_of(cube: Viewable, name: str) -> Track:
        frames = _frames(cube)
        if not len(frames):
            raise InputError(f"{name} has no frames. Give at least one cube.")
        first = open_files.enter_context(opened(frames[0], wavelengths))
        if not math.prod(first.shape):
            raise InputError(f"{name} has no pixels, so there is nothing to view.")
        track = Track(name, frames, first, wavelengths)
        for index in {0, len(frames) // 2, len(frames) - 1}:
            with track.open(index) as frame:
                track.white = max(track.white, white_level(frame))
        return track

    if not 0 < len(cubes) <= MAX_TRACKS:
        raise InputError(
            f"A page compares 1 to {MAX_TRACKS} cubes, not {len(cubes)}. "
            "For a video, give the folder of its frames."
        )
    names = _names(cubes) if names is None else names
    if len(names) != len(cubes):
        raise InputError(f"There are {len(cubes)} cubes but {len(names)} names. Give one each.")
    tracks = list(map(track_of, cubes, names))
    if truth is not None:
        name = f"Truth: {Path(truth).name}" if isinstance(truth, str | os.PathLike) else "Truth"
        tracks.append(replace(track_of(truth, name), is_truth=True))
    reference = tracks[0 if truth is None else -1]
    for track in tracks:
        comparison_grid(track.first, reference.first, [track.name, reference.name])
        if len(track.frames) != len(reference.frames):
            raise InputError(
                f"Cannot compare: {track.name} has {len(track.frames)} frames but "
                f"{reference.name} has {len(reference.frames)}. Give videos of one length."
            )
    # Cubes in the same units share one white, so that a brighter result looks brighter.
    alike = [track.white for track in tracks if 0.25 < track.white / reference.white < 4]
    return [replace(t, white=min(alike)) if t.white in alike else t for t in tracks]


def _names(cubes: Sequence[Viewable]) -> list[str]:
    paths = [Path(cube).absolute() for cube in cubes if isinstance(cube, str | os.PathLike)]
    if len(paths) == len(cubes):
        depth = 1 if len({path.name for path in paths}) == len(paths) else 2
        return ["/".join(path.parts[-depth:]) for path in paths]
    kinds = ["Cube" if isinstance(c, Cube | str | os.PathLike) else "Video" for c in cubes]
    return kinds if len(kinds) == 1 else [f"{kind} {n}" for n, kind in enumerate(kinds, 1)]


def _frames(cube: Viewable) -> Sequence[CubeOrPath]:
    if isinstance(cube, str | os.PathLike):
        from bandlift.formats.cubes import cubes_in, is_cube
        from bandlift.formats.frames import is_clip, open_frames

        if Path(cube).suffix and is_clip(Path(cube)):  # one time series
            return open_frames(cube)
        is_video = Path(cube).is_dir() and not is_cube(cube)
        return (is_video and cubes_in(cube)) or [cube]
    if isinstance(cube, Sequence):
        return cube
    return list(cube) if isinstance(cube, Iterable) else [cube]


def _thinned(tracks: Sequence[Track], wanted: slice) -> list[int]:
    """Return the frames to show: those wanted, or at most `MAX_FRAMES` spread over them."""
    count = len(tracks[0].frames)
    if not (frames := range(count)[wanted]):
        raise InputError(f"No frames are in that range. They run from 0 to {count - 1}.")
    step = math.ceil(len(frames) / MAX_FRAMES)
    cycle = math.lcm(*(_cycle(track, frames[:MAX_FRAMES]) for track in tracks)) if step > 1 else 1
    # Even steps reach only some of a filter cycle's places if the two share a factor. So the
    # choice slips by one frame each time that it has been through those.
    shared = math.gcd(step, cycle)
    places = (n * step + n * shared // cycle % shared for n in range(MAX_FRAMES))
    return [frames[place] for place in places if place < len(frames)]


def _cycle(track: Track, frames: range) -> int:
    """Return the number of frames after which the measured bands most often repeat."""
    measured = []
    for index in frames if "measured_wavelengths" in track.first.metadata else ():
        with track.open(index) as frame:
            measured.append(str(frame.metadata.get("measured_wavelengths")))
    repeats = {lag: sum(map(str.__eq__, measured, measured[lag:])) for lag in range(1, len(frames))}
    return max(repeats, key=repeats.__getitem__)


def _identity(cube: CubeSource) -> str:
    """Return the name that pins are kept under. Every page of this cube has the same."""
    digest = hashlib.sha256(str(cube.shape).encode())
    for rows in sample_spans(cube):
        digest.update(cube.window(rows).data.astype("<f4").tobytes())
    return digest.hexdigest()[:24]


def _document(title: str, identity: str, contents: str) -> str:
    library = f"/*\n{_asset('vendor/uPlot.LICENSE')}*/\n{_asset('vendor/uPlot.iife.min.js')}\n"
    script = library + _bundled("main.js", set())
    return Template(_asset("page.html")).substitute(
        title=html.escape(title),
        style=_asset("vendor/uPlot.min.css") + "".join(_asset(f"style/{n}.css") for n in _STYLES),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        contents=contents,
        identity=identity,
    )


def _asset(name: str) -> str:
    return (files("bandlift.viewer") / "assets" / name).read_text(encoding="utf-8")


def _bundled(name: str, included: set[str]) -> str:
    """Return a script with its imports inlined before it. They then share top-level names."""
    if name in included:
        return ""
    included.add(name)
    source = _asset(f"script/{name}")
    imported = "".join(_bundled(other, included) for other in _IMPORT.findall(source))
    return imported + _IMPORT.sub("", source)
