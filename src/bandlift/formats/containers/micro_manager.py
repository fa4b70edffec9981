"""Micro-Manager's acquisitions: a file for each image, image stack files, and NDTiff.

All three place each image on named axes, and give it a JSON record. The order of their files and
pages is not the order of capture.
"""

import json
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile

from bandlift._caveats import caveat
from bandlift.errors import InputError
from bandlift.formats._opening import file_text
from bandlift.formats.containers.contents import Container, Page, check_page_count
from bandlift.formats.containers.names import wavelengths_in
from bandlift.formats.containers.tiff import locate, stack

# Version 2 names only the axes that an acquisition has, in any order.
_IMAGE_NAME = re.compile(r"img((?:_(?:time\d{9}|(?:channel|position|z)\d{3,}))+)\.tiff?")
_OLD_IMAGE_NAME = re.compile(r"img_(?P<time>\d{9})_(?P<channel>.*)_(?P<z>\d{3})\.tiff?")
_RECORD = re.compile(r'"(Summary|FrameKey-[\d-]+|Metadata-[^"]+\.tiff?)"\s*:\s*(?=\{)')
_USED = re.compile(r"ElapsedTime-ms|Exposure(-ms)?|BitDepth|Channel|.*-Wavelength[^-]*")
_INDEX, _RECORDS = "NDTiff.index", "metadata.txt"


class _Image(NamedTuple):
    page: Page
    place: dict[str, Any]  # its number or name on each axis
    record: dict[str, Any]


def acquisition_files(path: Path) -> list[Path]:
    """Return the TIFFs of the acquisition that a folder holds or a file belongs to, if any."""
    if not path.is_dir():
        if "NDTiffStack" in path.name and path.with_name(_INDEX).is_file():
            return [path]
        # A stack goes on in further files past 4 GB.
        stem = re.sub(r"(_\d+)?\.ome\.tiff?$", "", path.name) if "_MMStack" in path.name else None
        own = re.compile(rf"{re.escape(stem)}(_\d+)?\.ome\.tiff?" if stem else re.escape(path.name))
        return [f for f in _tiffs(path.parent) if own.fullmatch(f.name)] if _is_stack(path) else []
    files = _tiffs(path)
    if not files:  # Each position has a folder, and NDTiff may have one for each resolution.
        folders = [file.parent for file in path.glob(f"*/{_RECORDS}")] + [path / "Full resolution"]
        files = [file for folder in sorted(folders) for file in _tiffs(folder)]
    singles = [file for file in files if _place_in(file.name)]
    indexed = [f for f in files if "NDTiffStack" in f.name and f.with_name(_INDEX).is_file()]
    return singles or indexed or list(filter(_is_stack, files))


def _tiffs(folder: Path) -> list[Path]:
    return sorted(f for f in folder.glob("[!.]*") if f.suffix.lower() in (".tif", ".tiff"))


def _is_stack(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:  # The mark of the index map follows the TIFF header.
        return int.from_bytes(stream.read(12)[8:], "little") == 54773648


def _place_in(name: str) -> dict[str, Any]:
    if parts := _IMAGE_NAME.fullmatch(name):
        return {axis: int(n) for axis, n in re.findall(r"([a-z]+)(\d+)", parts[1])}
    if parts := _OLD_IMAGE_NAME.fullmatch(name):
        return {"time": int(parts["time"]), "channel": parts["channel"], "z": int(parts["z"])}
    return {}


def load(path: Path, resources: ExitStack) -> Container:
    """Open an acquisition as one variable. It has ``time``, and any other axis that varies."""
    files = acquisition_files(path)
    key = resources.enter_context(tifffile.TiffFile(files[0])).pages.first
    if _place_in(files[0].name):
        images = list(_single_images(files))
    elif _is_stack(files[0]):
        images = [image for file in files for image in _stack_images(file)]
    else:
        images = list(_ndtiff_images(files[0].parent, key))
    labels = _labels(images)
    check_page_count(path, [len(own) for own in labels.values()])
    pages = np.full([len(own) for own in labels.values()], None)
    for (page, place, record), wavelength in zip(images, _wavelengths(images), strict=True):
        at = tuple(own.index(place.get(axis, own[0])) for axis, own in labels.items())
        if pages[at] and pages[at].path != page.path:
            raise InputError(
                f"{pages[at].path} and {page.path.name} are of different acquisitions. Name one."
            )
        time, exposure = (
            record.get("ElapsedTime-ms"),
            record.get("Exposure-ms", record.get("Exposure")),
        )
        pages[at] = replace(
            page,
            name=str(record["Channel"]),
            wavelength=wavelength,
            time=None if time is None else float(time) / 1000,
            exposure=float(exposure or 0) / 1000 or None,
        )
    tags = {"bits": int(images[0].record["BitDepth"] or 0) or None}
    beside = (folder / name for folder in {f.parent for f in files} for name in (_RECORDS, _INDEX))
    sidecars = tuple(sorted(filter(Path.is_file, beside)))
    return Container({"data": stack(pages, list(labels), key, tags)}, sidecars=sidecars)


def _labels(images: list[_Image]) -> dict[str, Any]:
    """Return the labels along each axis. Time has no gaps, so that a lost image keeps its place."""
    times = [int(image.place.get("time", 0)) for image in images]
    labels: dict[str, Any] = {"time": range(min(times), max(times) + 1)}
    for axis in sorted({axis for image in images for axis in image.place} - {"time"}):
        own = list(dict.fromkeys(image.place[axis] for image in images if axis in image.place))
        if len(own) > 1:
            labels[axis] = sorted(own) if all(isinstance(label, int) for label in own) else own
    return labels


def _single_images(files: list[Path]) -> Iterator[_Image]:
    records = {folder: _read_records(folder / _RECORDS) for folder in {f.parent for f in files}}
    for file in files:
        own, place = records[file.parent], {"position": file.parent.name} | _place_in(file.name)
        summary = own.get("Summary", {})
        if place.get("channel") in (names := summary.get("ChNames", [])):
            place["channel"] = names.index(place["channel"])
        old_key = "FrameKey-" + "-".join(str(place.get(axis)) for axis in ("time", "channel", "z"))
        yield _image(Page(file), place, own.get(file.name) or own.get(old_key, {}), summary)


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
    if text and len(records) < 2:
        caveat(f"{path} is cut short or damaged, so times, exposures and bit depth are unknown.")
    return records


def _stack_images(file: Path) -> Iterator[_Image]:
    with tifffile.TiffFile(file) as tiff:
        header: Any = tifffile.read_micromanager_metadata(tiff.filehandle, {"Summary", "IndexMap"})
        for number, (*indices, offset) in enumerate(header["IndexMap"].tolist()):
            if 0 < offset < tiff.filehandle.size:
                tiff.filehandle.seek(offset)
                page = tifffile.TiffPage(tiff, number)
                place = dict(zip(("channel", "z", "time", "position"), indices, strict=True))
                record = page.tags.valueof("MicroManagerMetadata") or {}
                yield _image(locate(page, file), place, record, header["Summary"])


def _ndtiff_images(folder: Path, key: Any) -> Iterator[_Image]:
    layout = key.parent.byteorder + key.dtype.char, key.shaped[1:]
    for number, entry in enumerate(tifffile.read_ndtiff_index(folder / _INDEX)):
        place, name, offset, *_, record_offset, record_size, _ = entry
        with (file := folder / Path(name).name).open("rb") as stream:
            stream.seek(record_offset)
            record = json.loads(stream.read(min(record_size, file.stat().st_size)))
        yield _image(Page(file, number, offset=offset, layout=layout), place, record, {})
    if file.stat().st_size > record_offset + record_size + key.nbytes:
        caveat(f"{file.name} goes on past the last image in {_INDEX}, which may be cut short.")


def _image(
    page: Page, place: dict[str, Any], record: dict[str, Any], summary: dict[str, Any]
) -> _Image:
    """Keep what is used of an image's record, with what the summary says of its channel."""
    channel = place.get("channel", 0)
    name = dict(enumerate(summary.get("ChNames", []))).get(channel, channel)
    used = {key: value for key, value in record.items() if _USED.fullmatch(key)}
    return _Image(page, place, {"Channel": name, "BitDepth": summary.get("BitDepth")} | used)


def _wavelengths(images: list[_Image]) -> list[float | None]:
    """Return each image's wavelength: a tunable filter's setting, or else its channel's name."""
    settings = [key for key in images[0].record if "-Wavelength" in key]
    for key in (*settings, "Channel"):
        found = wavelengths_in([str(image.record.get(key)) for image in images], is_label=True)
        if all(found) and len(set(found)) > 1:
            return found
    return [None] * len(images)
