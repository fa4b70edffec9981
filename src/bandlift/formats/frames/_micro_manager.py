"""Micro-Manager's acquisitions: a file for each image, image stack files, and NDTiff.

All three place each image by time point, channel, slice and position, and give it a JSON record.
The order of their files and pages is not the order of capture.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import tifffile

from bandlift.errors import InputError
from bandlift.formats._opening import decoding, file_text
from bandlift.formats.cubes._bands import wavelengths_in
from bandlift.formats.frames._listing import entries
from bandlift.formats.frames._pages import Page, Recording

_IMAGE_NAMES = (
    re.compile(r"img_channel(?P<c>\d+)_position(?P<p>\d+)_time(?P<t>\d+)_z(?P<z>\d+)\.tiff?"),
    re.compile(r"img_(?P<t>\d{9})_(?P<c>.*)_(?P<z>\d{3})(?P<p>)\.tiff?"),  # version 1.4
)
_RECORD = re.compile(r'"(Summary|FrameKey-[\d-]+|Metadata-[^"]+\.tiff?)"\s*:\s*(?=\{)')
_INDEX = "NDTiff.index"
_MOST_PLACES = 10_000_000


class _Image(NamedTuple):
    page: Page
    timepoint: int
    channel: int | str
    view: object  # its slice and position
    record: dict[str, Any]


def list_micro_manager(clip: Path) -> Recording | None:
    """Return the acquisition that a folder holds or a file belongs to, or None if it is none."""
    folder = _position_folder(clip) if clip.is_dir() else clip.parent
    files = entries(folder) if clip.is_dir() else [clip]
    with decoding(clip, "an acquisition of Micro-Manager"):
        if clip.is_dir() and (singles := [file for file in files if _name_parts(file)]):
            images = list(_single_images(folder, singles))
        elif (folder / _INDEX).is_file() and any("NDTiffStack" in file.name for file in files):
            images = list(_ndtiff_images(folder))
        elif stack := next(filter(_is_stack, files), None):
            images = list(_stack_images(stack, is_alone=not clip.is_dir()))
        else:
            return None
        sidecars = tuple(filter(Path.is_file, (folder / "metadata.txt", folder / _INDEX)))
        return replace(_arranged(images, clip), sidecars=sidecars)


def _position_folder(root: Path) -> Path:
    """Return the folder of single images, which Micro-Manager puts below the one that it names."""
    below = [path for path in entries(root) if path.is_dir() and (path / "metadata.txt").is_file()]
    if any(path.suffix.lower() in (".tif", ".tiff") for path in entries(root)):
        return root
    below = [folder for folder in below if any(map(_name_parts, entries(folder)))]
    if len(below) > 1:
        raise InputError(f"{root} holds {len(below)} positions. Name one, such as {below[0]}.")
    return below[0] if below else root


def _name_parts(file: Path) -> re.Match[str] | None:
    return _IMAGE_NAMES[0].fullmatch(file.name) or _IMAGE_NAMES[1].fullmatch(file.name)


def _single_images(folder: Path, files: list[Path]) -> Iterator[_Image]:
    records = _read_records(folder / "metadata.txt")
    names = records.get("Summary", {}).get("ChNames", [])
    for file in files:
        if parts := _name_parts(file):
            channel: int | str = parts["c"]
            if parts["p"] or channel in names:
                channel = int(channel) if parts["p"] else names.index(channel)
            timepoint, depth = int(parts["t"]), int(parts["z"])
            record = records.get(file.name) or records.get(
                f"FrameKey-{timepoint}-{channel}-{depth}", {}
            )
            record = _with_summary(record, records.get("Summary", {}), channel)
            yield _Image(Page(file), timepoint, channel, (depth, parts["p"]), record)


def _read_records(path: Path) -> dict[str, dict[str, Any]]:
    """Read metadata.txt a record at a time, because a run that was cut short leaves it open."""
    text = file_text(path) if path.is_file() else ""
    records: dict[str, dict[str, Any]] = {}
    for key in _RECORD.finditer(text):
        try:
            record = json.JSONDecoder(strict=False).raw_decode(text, key.end())[0]
        except ValueError:
            break
        records.setdefault(re.split(r"^Metadata-|[/\\]", key[1])[-1], record)
    return records


def _is_stack(file: Path) -> bool:
    if file.suffix.lower() not in (".tif", ".tiff") or not file.is_file():
        return False
    with file.open("rb") as stream:  # The mark of the index map follows the TIFF header.
        return int.from_bytes(stream.read(12)[8:], "little") == 54773648


def _stack_images(first: Path, *, is_alone: bool) -> Iterator[_Image]:
    """Yield the images of a stack and of the files that continue it past 4 GB."""

    def stem(file: Path) -> str:
        return (
            re.sub(r"(_\d+)?\.ome\.tiff?$", "", file.name) if "_MMStack" in file.name else file.name
        )

    files = (file for file in entries(first.parent) if not is_alone or stem(file) == stem(first))
    for file in filter(_is_stack, files):
        with tifffile.TiffFile(file) as tiff:
            header: Any = tifffile.read_micromanager_metadata(
                tiff.filehandle, {"Summary", "IndexMap"}
            )
            for number, (channel, depth, timepoint, position, offset) in enumerate(
                header["IndexMap"].tolist()
            ):
                if 0 < offset < tiff.filehandle.size:
                    tiff.filehandle.seek(offset)
                    tags = tifffile.TiffPage(tiff, number).tags
                    record = tags.valueof("MicroManagerMetadata") or {}
                    record = _with_summary(record, header["Summary"], channel)
                    page = Page(file, number, offset=offset)
                    yield _Image(page, timepoint, channel, (depth, position), record)


def _ndtiff_images(folder: Path) -> Iterator[_Image]:
    for number, entry in enumerate(tifffile.read_ndtiff_index(folder / _INDEX)):
        axes, name, offset, *_, record_offset, record_size, _ = entry
        file = folder / Path(name).name
        with file.open("rb") as stream:
            stream.seek(record_offset)
            record = json.loads(stream.read(record_size))
        timepoint, channel = int(axes.pop("time", 0)), axes.pop("channel", 0)
        page = Page(file, number, offset=offset, is_bare=True)
        record = _with_summary(record, {}, channel)
        yield _Image(page, timepoint, channel, tuple(sorted(axes.items())), record)


def _with_summary(
    record: dict[str, Any], summary: dict[str, Any], channel: int | str
) -> dict[str, Any]:
    """Return what is used of an image's record, with what the summary says of its channel."""
    used = re.compile(r"ElapsedTime-ms|Exposure(-ms)?|BitDepth|Channel|.*-Wavelength[^-]*")
    names: dict[int | str, str] = dict(enumerate(summary.get("ChNames", [])))
    name = names.get(channel, channel)
    general = {"Channel": name, "BitDepth": summary.get("BitDepth")}
    return general | {key: value for key, value in record.items() if used.fullmatch(key)}


def _arranged(images: list[_Image], clip: Path) -> Recording:
    if len(views := {image.view for image in images}) != 1:
        raise InputError(
            f"{clip} holds {len(views)} slices or positions, and a clip has one. "
            "Export one slice and one position."
        )
    channels = list(dict.fromkeys(image.channel for image in images))
    if all(isinstance(channel, int) for channel in channels):
        channels.sort()
    first, last = (extreme(image.timepoint for image in images) for extreme in (min, max))
    if (last - first + 1) * len(channels) > _MOST_PLACES:
        raise InputError(f"{clip} claims {last - first + 1:,} time points. Check its files.")
    pages: list[Page | None] = [None] * ((last - first + 1) * len(channels))
    for image, wavelength in zip(images, _wavelengths(images), strict=True):
        place = (image.timepoint - first) * len(channels) + channels.index(image.channel)
        if other := pages[place]:
            raise InputError(
                f"{other.path} and {image.page.path.name} are of different acquisitions. Name one."
            )
        exposure = image.record.get("Exposure-ms", image.record.get("Exposure"))
        pages[place] = replace(
            image.page,
            wavelength=wavelength,
            time=_seconds(image.record.get("ElapsedTime-ms")),
            exposure=_seconds(exposure) or None,
        )
    count = len(channels) if len(channels) > 1 else None
    return Recording(pages, count, bits=int(images[0].record["BitDepth"] or 0) or None)


def _wavelengths(images: list[_Image]) -> list[float | None]:
    """Return each image's wavelength: a tunable filter's setting, or else its channel's name."""
    settings = [key for key in images[0].record if "-Wavelength" in key]
    for key in (*settings, "Channel"):
        found = wavelengths_in([str(image.record.get(key)) for image in images])
        if found is not None and len(set(found)) > 1:
            return list(found.tolist())
    return [None] * len(images)


def _seconds(milliseconds: Any) -> float | None:
    return None if milliseconds is None else float(milliseconds) / 1000
