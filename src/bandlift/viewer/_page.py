"""The interactive page: one HTML file that holds its data, script and styles."""

import base64
import hashlib
import html
import re
import tempfile
import webbrowser
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from string import Template

from numpy.typing import ArrayLike

from bandlift._aliases import PathLike, Progress, no_progress
from bandlift.cube import Cube, takes_xarray
from bandlift.errors import InputError
from bandlift.formats._documents import write_text
from bandlift.formats._output import check_vacant
from bandlift.viewer._contents import BROWSER_LIMITS, MEGABYTES, QUICK_LIMITS, pack_contents
from bandlift.viewer._spots import Suggested, suggested_spots
from bandlift.viewer._tracks import Viewable, choose_frames, find_tracks

NOTEBOOK_MEGABYTES = 5

_ASSETS = files("bandlift.viewer") / "assets"
_STYLES = ("theme", "layout", "picture", "spectra", "report", "controls", "screens")
_IMPORT = re.compile(r'^import [^;]*? from "\./([\w-]+\.js)";\n', re.MULTILINE)


@dataclass(frozen=True)
class Page:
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
) -> Path:
    """Make a self-contained page for exploring cubes.

    Args:
        cubes: Each is a `Cube` or its path, or a video: a list of those, or the path of their
            folder. Several are shown side by side. Files are read in strips, so may exceed memory.
        truth: What to score them against. Without it, several cubes are compared with the first.
        out: Where to write the page. Without it, a temporary page opens in the browser.
        overwrite: Whether to replace a file that exists.
        names: A caption for each of `cubes`.
        frames: Which frames of a video to show. More than 60 are thinned evenly.
        megabytes: The page's largest size. Pixels are binned until it fits, and the page says so.
            Up to the default they are also binned to 1.1 million spectra, so that it opens quickly.
        wavelengths: In nm, for files that record none.
        suggested: Spots to mark on the first cube, in its photo's pixels: the result of
            `suggest_spots` or `rank_spots`, or their table. A cube's own spots are always marked.

    Returns:
        The page's path.

    Example:
        >>> import numpy as np
        >>> cube = Cube(np.full((4, 6, 31), 0.5), range(400, 701, 10))
        >>> view(cube, out="grey.html").name
        'grey.html'
    """
    check_destination(out, overwrite=overwrite)
    page = build_page(cubes, truth, names, frames, megabytes, wavelengths, suggested)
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
    progress: Progress = no_progress,
) -> Page:
    """Return the page for the arguments of `view`."""
    if not 0.5 <= megabytes <= 400:
        raise InputError(f"A page can be 0.5 to 400 megabytes, not {megabytes:g}.")
    with ExitStack() as open_files:
        tracks = find_tracks(open_files, cubes, truth, names, wavelengths)
        title = ", ".join(track.name for track in tracks[: len(cubes)])
        shell_size = len(_document(title, "").encode(errors="replace"))
        contents = pack_contents(
            tracks,
            choose_frames(len(tracks[0].frames), frames),
            has_truth=truth is not None,
            suggested=[] if suggested is None else suggested_spots(suggested),
            limits=BROWSER_LIMITS if megabytes > MEGABYTES else QUICK_LIMITS,
            size_limit=int(megabytes * 1e6 - 1.1 * shell_size),  # Windows lengthens line ends
            progress=progress,
        )
    return Page(_document(title, contents.text), contents.notes)


def _document(title: str, contents: str) -> str:
    script = _library() + _bundled("main.js", set())
    return Template(_asset("page.html")).substitute(
        title=html.escape(title),
        style=_asset("vendor/uPlot.min.css") + "".join(_asset(f"style/{n}.css") for n in _STYLES),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        contents=contents,
        # Pins are kept under this name, so the same page made again has the same pins.
        identity=hashlib.sha256(contents.encode()).hexdigest()[:24],
    )


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _library() -> str:
    return f"/*\n{_asset('vendor/uPlot.LICENSE')}*/\n{_asset('vendor/uPlot.iife.min.js')}\n"


def _bundled(name: str, included: set[str]) -> str:
    """Return a script with its imports inlined before it. They then share top-level names."""
    if name in included:
        return ""
    included.add(name)
    source = _asset(f"script/{name}")
    imported = "".join(_bundled(other, included) for other in _IMPORT.findall(source))
    return imported + _IMPORT.sub("", source)
