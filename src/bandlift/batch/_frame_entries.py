"""What each restored frame depends on, as the manifest records it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from bandlift.batch._fingerprints import Content, content_of
from bandlift.batch._manifest import Entry, Manifest
from bandlift.batch._settings import plain
from bandlift.formats._documents import digest
from bandlift.formats.frames import FrameSource
from bandlift.video.restoration import Plan


def frame_output(index: int, suffix: str) -> str:
    """Return the name of a restored frame's cube."""
    return f"frame_{index:05d}{suffix}"


def clip_home(source: FrameSource) -> Path:
    """Return the folder that holds a clip's frames, or the one file that does."""
    first, files = source.frames[0], [frame.path for frame in source.frames]
    is_one_file = (first.cube is None or first.place is not None) and len(set(files)) == 1
    return (files[0] if is_one_file else files[0].parent).resolve()


class FrameEntries:
    """The entry that each frame of a clip should have.

    The schedule counts by what it says of each frame, and not as a file, so that a clip can grow
    at its end without making the rest out of date.
    """

    def __init__(
        self,
        source: FrameSource,
        plan: Plan,
        settings: dict[str, Any],
        suffix: str,
        manifest: Manifest,
    ) -> None:
        self.home = str(clip_home(source))
        self._source, self._plan = replace(source, table=None, sidecars=()), plan
        self._suffix, self._manifest = suffix, manifest
        references = {"dark": source.dark, "white": source.white}
        named = {role: getattr(value, "name", value) for role, value in references.items()}
        if source.white:
            named["white_reflectance"] = source.white_reflectance
        self._settings = settings | plain(named | vars(source.decoding) | dict(source.capture))
        # Each band's first exposure sets the unit of the rest.
        exposures = [(band.wavelength, band.exposure) for band in source.first_bands]
        curves = list(source.sensitivities.values())
        self._shared = digest([self._settings, plain([vars(plan.layout), exposures, curves])])
        self._contents: dict[str, Content] = {}
        self._marks = [self._mark(index, time) for index, time in enumerate(source.times)]

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: int) -> Entry:
        window = self._plan.needs(index, index + 1, len(self))
        return Entry(
            output=frame_output(index, self._suffix),
            source=self.home,
            settings=self._settings,
            inputs=self._inputs(index),
            fingerprint=digest([self._shared, index, self._marks[window.start : window.stop]]),
        )

    def left_over(self) -> list[str]:
        """Return the listed frames past the end, which would be read as part of this clip."""
        current = {frame_output(index, self._suffix) for index in range(len(self))}
        return [
            entry.output
            for entry in self._manifest
            if entry.output not in current
            and "method" in entry.settings
            and entry.output.endswith(self._suffix)
            and Path(entry.output).name == entry.output
        ]

    def _inputs(self, index: int) -> dict[str, Content]:
        paths = list(map(str, self._source.files(index)))
        if unread := [path for path in paths if path not in self._contents]:
            known = self._manifest.get(frame_output(index, self._suffix))
            self._contents |= {p: content_of(p, known.inputs if known else None) for p in unread}
        return {path: self._contents[path] for path in paths}

    def _mark(self, index: int, time: float) -> str:
        """Return a digest of one measured frame."""
        frame = self._source.frames[index]
        files = [(Path(path).name, item.sha256) for path, item in self._inputs(index).items()]
        pages = [(page.path.name, page.number, page.sample) for page in frame.pages]
        return digest([files, pages, plain(frame.bands), float(time)])
