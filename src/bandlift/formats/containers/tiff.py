"""TIFF: plain pages, tifffile's arrays, ImageJ's hyperstacks and OME-TIFF, in any order of axes.

A variable's last axes are those of one page: ``y`` and ``x``, with ``colour`` for RGB or alpha, or
``sample`` for other values of each pixel. Its tag ``page`` is tifffile's first page of it, and
``kind`` says who arranged it: ``ome``, ``imagej``, ``shaped`` (tifffile), or else nobody.

Micro-Manager's acquisitions are TIFFs too: a file for each image, image stack files, or NDTiff.
"""

import json
import math
import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import tifffile

from bandlift._aliases import Array
from bandlift._caveats import caveat
from bandlift._limits import check_size
from bandlift.errors import InputError, require
from bandlift.formats._names import NANOMETRES, SECONDS, tiffs_in, wavelengths_in
from bandlift.formats._opening import decoding, file_text
from bandlift.formats.containers.contents import (
    Container,
    LooseSelection,
    Plane,
    Variable,
    check_length,
    check_memory,
    check_page_count,
    uncompressed,
)

_Json: TypeAlias = dict[str, Any]

_BUILT_IN_CODECS = ("NONE", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "LZMA")
_AXES = {"Z": "z", "R": "position", "E": "wavelength", "I": "", "Q": "", "Y": "y", "X": "x"}
# Micro-Manager 2 names only the axes that an acquisition has, in any order.
_IMAGE_NAME = re.compile(r"img((?:_(?:time\d{9}|(?:channel|position|z)\d{3,}))+)\.tiff?")
_OLD_IMAGE_NAME = re.compile(r"img_(?P<time>\d{9})_(?P<channel>.*)_(?P<z>\d{3})\.tiff?")
_RECORD = re.compile(r'"(Summary|FrameKey-[\d-]+|Metadata-[^"]+\.tiff?)"\s*:\s*(?=\{)')
_USED = re.compile(r"BitDepth|Channel|.*-Wavelength[^-]*")
_PART = re.compile(r"(_\d+)?\.ome\.tiff?$")
_INDEX, _RECORDS = "NDTiff.index", "metadata.txt"


@contextmanager
def open_tiff(path: Path, **options: Any) -> Iterator[Any]:
    """Yield tifffile's own object. Any failure in the block names the file."""
    with decoding(path, "a TIFF"), tifffile.TiffFile(path, **options) as tiff:
        yield tiff


def load(path: Path, resources: ExitStack) -> Container:
    """Open every series of a file, with any other files that its OME metadata joins to it."""
    tiff: Any = resources.enter_context(tifffile.TiffFile(path))
    ome = ElementTree.fromstring(tiff.ome_metadata) if tiff.is_ome else None
    if ome is not None and _corrected_sizes(ome, path):
        xml = ElementTree.tostring(ome, "unicode")
        tiff = resources.enter_context(tifffile.TiffFile(path, omexml=xml))
    if ">%7B&amp;quot;" in tiff.pages.first.tags.valueof("GDAL_METADATA", ""):
        tiff.is_shaped = False  # GDAL copies tifffile's note of the shape, whatever it changes.
    _check_whole(tiff, path, ome)
    groups: dict[object, list[Any]] = {}
    for place, series in enumerate(tiff.series):
        # A loop that saves an image at a time leaves each in a series of its own.
        key = series.keyframe
        is_loose = series.kind == "generic" or (series.shape == key.shape and not series.name)
        kind = (key.shape, key.dtype, key.subfiletype) if is_loose and ome is None else place
        groups.setdefault(kind, []).append(series)
    images = [] if ome is None else ome.findall("{*}Image")
    variables: dict[str, Variable] = {}
    for place, parts in enumerate(groups.values()):
        name, variable = parts[0].name, _variable(parts, path, resources)
        if parts[0].kind == "ome" and ome is not None and len(images) == len(groups):
            variable = _with_ome_metadata(variable, images[place], ome)
        else:
            variable = _with_labels(variable, parts, tiff.imagej_metadata or {})
        variables[name if name and name not in variables else str(place)] = variable
    return Container(variables, (tiff.shaped_metadata or [{}])[0])


def first_image(container: Container, select: Mapping[str, int], path: Path) -> Variable:
    """Return the first series that is no thumbnail or mask, or that of a chosen position."""
    images = main_images(container)
    if len(images) == 1 or "position" in images[0].axes:
        return images[0].selected(select, path)
    if not 0 <= (position := select.get("position", 0)) < len(images):
        raise InputError(f"{path} has no position {position}. Its {len(images)} count from 0.")
    if "position" not in select:
        caveat(
            f"{path} holds {len(images)} series, such as stage positions, and only the first is "
            "used. Choose another with --select position=1 (select= in Python)."
        )
    kind = LooseSelection if isinstance(select, LooseSelection) else dict
    return images[position].selected(kind(select, position=0), path)


def main_images(container: Container) -> list[Variable]:
    """Return the series that are no thumbnails or masks, if there are any."""
    pages = {variable: variable.tags["page"] for variable in container.variables.values()}
    return [v for v, page in pages.items() if not (page.is_mask or page.is_reduced)] or list(pages)


def _corrected_sizes(ome: Element, path: Path) -> bool:
    """Lengthen each axis along which more planes are listed than declared, and say if any was."""
    is_changed = False
    for pixels in ome.iterfind("{*}Image/{*}Pixels"):
        for axis in "CZT":
            listed = (int(data.get(f"First{axis}", 0)) for data in pixels.iterfind("{*}TiffData"))
            if (size := max(listed, default=0) + 1) > int(pixels.get(f"Size{axis}", 1)):
                caveat(f"{path.name} lists more planes than its Size{axis}, taken to be {size}.")
                pixels.set(f"Size{axis}", str(size))
                is_changed = True
        check_page_count(path, [int(pixels.get(f"Size{axis}", 1)) for axis in "CZT"])
    return is_changed


def _check_whole(tiff: Any, path: Path, ome: Element | None) -> None:
    """Refuse a file of which tifffile would give only a part."""
    kind = tiff.series[0].kind
    if ome is not None and kind != "ome" and ome.find("{*}BinaryOnly") is not None:
        raise InputError(
            f"{path} is part of an OME-TIFF set, whose metadata are in another file. "
            "Name that TIFF, or export the set as one file."
        )
    if kind == "ome":
        listed = sum(series.size // series.keyframe.size for series in tiff.series)
        shape = tiff.series[0].keyframe.shape
        if unlisted := sum(page.aspage().shape == shape for page in tiff.pages[listed:]):
            raise InputError(
                f"{path} holds {unlisted:,} images more than its OME metadata describe. "
                "Correct its SizeC, SizeZ and SizeT, or export it again."
            )
    elif kind != "imagej" and tiff.series[0].axes != "YXS":  # A photo may end in a stray pointer.
        tiff.filehandle.seek(tiff.pages.next_page_offset)
        if tiff.is_imagej or any(tiff.filehandle.read(tiff.tiff.offsetsize)):
            raise InputError(f"{path} holds fewer images than its header says. Copy it again.")


def _variable(parts: list[Any], path: Path, resources: ExitStack) -> Variable:
    series, key = parts[0], parts[0].keyframe
    pages = [page for part in parts for page in _pages(part, path)]
    outer = [pair for pair in zip(series.axes, series.shape, strict=True) if pair[1] > 1]
    outer = outer[: len(outer) - sum(size > 1 for size in key.shape)]
    if len(parts) > 1 or series.axes == "QYX":
        outer = [("I", len(pages))]
        pages.sort(key=lambda page: page.number if page else 0)
    axes = [_AXES.get(code, tifffile.TIFF.AXES_NAMES.get(code, code)) for code, _ in outer]
    grid = np.array(pages, object).reshape([size for _, size in outer])
    tags = {"page": key, "kind": series.kind}
    variable = stack(grid, axes, key, tags)
    if len(parts) == 1 and pages[0] and series.dataoffset is not None:
        dtype = series.dtype.newbyteorder(key.parent.byteorder)
        raw = uncompressed(pages[0].path, variable.shape, dtype, series.dataoffset, resources)
        return replace(variable, dtype=dtype, read=raw.read)
    return variable


def _pages(series: Any, path: Path) -> list[Plane | None]:
    """Return the images of a series, in the order of its axes."""
    if (start := series.dataoffset) is None:
        # tifffile calls plain pages uniform after comparing only a few.
        stored = (page.aspage() for page in series) if series.kind == "uniform" else series
        return [None if page is None else locate(page, path) for page in stored]
    # ImageJ saves a stack past 4 GB with only its first directory.
    first = locate(series.keyframe, path)
    check_length(first.path, start + series.nbytes)
    offsets = range(start, start + series.nbytes, series.keyframe.nbytes)
    numbered = enumerate(offsets, first.number)
    return [Plane(first.path, number, None, at, first.layout) for number, at in numbered]


def locate(page: Any, path: Path) -> Plane:
    """Return where one of tifffile's pages lies, in this file or in one beside it."""
    key, tiff = page.keyframe, page.parent
    check_size(str(path), key.imagelength, key.imagewidth, key.samplesperpixel)
    if key.dtype is None:
        raise ValueError("the type of its values is unknown")
    file = path if tiff.filename == path.name else path.with_name(tiff.filename)
    needed = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
    is_whole = key.compression == tifffile.COMPRESSION.NONE and not key.is_subsampled
    if is_whole and all(page.databytecounts):
        needed = max(needed, key.size * np.min(key.bitspersample) // 8)
    check_length(file, needed, tiff.filehandle.size)
    if not key.is_final:
        return Plane(file, page.index, offset=page.offset)
    layout = tiff.byteorder + key.dtype.char, (key.shaped[0], *key.shaped[2:])
    return Plane(file, page.index, offset=page.dataoffsets[0], layout=layout)


def stack(pages: Array, axes: Sequence[str], key: Any, tags: Mapping[str, Any]) -> Variable:
    """Return the variable that these pages make. `key` is tifffile's page for any of them."""
    lock = threading.Lock()

    @lru_cache(maxsize=1)
    def decoded(chosen: tuple[Plane | None, ...]) -> Array:
        check_memory(len(chosen) * key.nbytes)
        values = np.empty((len(chosen), *key.shape), key.dtype)
        for image, page in zip(values, whole(chosen, key.parent.filename), strict=True):
            samples = np.moveaxis(read_page(page), -1, 0 if key.axes[0] == "S" else -1)
            image[...] = samples.reshape(key.shape)
        return values

    def read(index: Any) -> Array:
        chosen = pages[*index[: pages.ndim], ...]
        with lock:
            values = decoded(tuple(chosen.flat)).reshape(chosen.shape + key.shape)
        return np.asarray(values[..., *index[pages.ndim :]])

    is_rgb = key.photometric != tifffile.PHOTOMETRIC.MINISBLACK
    # Unless told otherwise, tifffile saves an axis of three or four grey images as RGB planes.
    is_grey_axis = tags.get("kind") == "shaped" and key.axes[0] == "S"
    is_colour = not is_grey_axis if is_rgb else any(key.extrasamples)
    own = [_AXES.get(code, "colour" if is_colour else "sample") for code in key.axes]
    return Variable(pages.shape + key.shape, key.dtype, read, (*axes, *own), tags, pages=pages)


def needs_codecs(page: Any) -> bool:
    """Whether a TIFF page is compressed or packed in a way that tifffile alone cannot decode."""
    is_packed = page.bitspersample not in (1, 8, 16, 32, 64)
    is_built_in = tifffile.COMPRESSION(page.compression).name in _BUILT_IN_CODECS
    return is_packed or page.predictor > 2 or not is_built_in


def whole(pages: Iterable[Any], path: object) -> list[Plane]:
    """Return some pages of a stack, or refuse it if any is missing."""
    if not all(found := list(pages)):
        raise InputError(f"{path} lacks some of its planes. Copy all of its files again.")
    return found


def read_page(page: Plane) -> Array:
    """Return (rows, columns, samples) as stored. A palette gives its indices."""
    if page.layout:
        dtype, shape = page.layout
        with decoding(page.path, "a TIFF"):
            values = np.fromfile(page.path, dtype, math.prod(shape), offset=page.offset or 0)
            values = values.reshape(shape).astype(dtype[1:], copy=False)
    else:
        with open_tiff(page.path) as tiff:
            if page.offset is None:  # A thumbnail may come first.
                skipped = tiff.pages.first.is_reduced and tiff.pages.is_multipage
                stored = tiff.pages[page.number + skipped].aspage()
            else:
                tiff.filehandle.seek(page.offset)
                stored = tifffile.TiffPage(tiff, page.number)
            check_size(str(page), stored.imagelength, stored.imagewidth, stored.samplesperpixel)
            if needs_codecs(stored):
                require("imagecodecs", extra="tiff", purpose=f"Reading {page.path}")
            values = stored.asarray(squeeze=False)[:, 0]
    return np.moveaxis(values, 0, -1).reshape(*values.shape[1:3], -1)


def _described(variable: Variable, facts: Iterable[Sequence[Any]], **tags: Any) -> Variable:
    """Return a stack with the name, wavelength, time and exposure of each of its pages."""
    pages: Any = np.array(variable.pages)
    for (at, page), (name, nm, time, exposure) in zip(np.ndenumerate(pages), facts, strict=True):
        pages[at] = page and replace(page, name=name, wavelength=nm, time=time, exposure=exposure)
    return replace(variable, pages=pages, tags={**variable.tags, **tags})


def _along(variable: Variable, axis: str) -> list[int | None]:
    """Return each page's index on an axis, or None if there is no such axis."""
    shape = np.shape(variable.pages)  # type: ignore[arg-type]
    return [dict(zip(variable.axes, at, strict=False)).get(axis) for at in np.ndindex(shape)]


def _with_labels(variable: Variable, parts: list[Any], imagej: Mapping[str, Any]) -> Variable:
    """Add ImageJ's labels and interval, or else the names that pages give themselves."""
    times, key = _along(variable, "time"), parts[0].keyframe
    interval = imagej.get("finterval", 0) * SECONDS.get(imagej.get("tunit", "s"), 0)
    names = np.atleast_1d(imagej.get("Labels", [])).tolist()

    def name(page: Any) -> str:
        return str(page.tags.valueof("PageName") or page.description)

    if not names and len(times) > 1 and wavelengths_in([name(key)[:200]], is_label=True)[0]:
        pages = sorted((page for part in parts for page in part), key=lambda page: page.index)
        names = [name(page.aspage()) for page in pages]
    if len(names) != len(times):
        names = [""] * len(times)
    seconds = (interval * t if interval and t is not None else None for t in times)
    facts = zip(names, wavelengths_in(names, is_label=True), seconds, repeat(None))
    return _described(variable, facts) if interval or any(names) else variable


def _with_ome_metadata(variable: Variable, image: Element, ome: Element) -> Variable:
    """Add each page's wavelength, time and exposure, and the sensor's depth."""
    pixels, key = image.findall("{*}Pixels")[0], variable.tags["page"]
    # Planes count along OME's own three axes, into which a Modulo may fold others.
    order = pixels.attrib["DimensionOrder"][:1:-1]
    sizes = [int(pixels.attrib[f"Size{axis}"]) for axis in order]
    sizes[order.index("C")] = max(1, sizes[order.index("C")] // key.samplesperpixel)
    planes = {
        tuple(int(plane.get(f"The{axis}", 0)) for axis in order): plane
        for plane in pixels.findall("{*}Plane")
    }
    channels = pixels.findall("{*}Channel")
    if len(channels) != sizes[order.index("C")] or key.samplesperpixel > 1:
        channels = [Element("Channel")] * sizes[order.index("C")]
    by_channel, folded = _channel_wavelengths(channels), _modulo_wavelengths(image, ome)
    interval = _quantity(pixels, "TimeIncrement", SECONDS, "s")
    facts = []
    timepoints, bands = _along(variable, "time"), _along(variable, "wavelength")
    for at, timepoint, band in zip(np.ndindex(*sizes), timepoints, bands, strict=True):
        plane, channel = planes.get(at, Element("Plane")), at[order.index("C")]
        time = _quantity(plane, "DeltaT", SECONDS, "s")
        if time is None and interval and timepoint is not None:
            time = interval * at[order.index("T")]
        wavelength = folded[band] if folded and band is not None else by_channel[channel]
        exposure = _quantity(plane, "ExposureTime", SECONDS, "s") or None
        facts.append((channels[channel].get("Name", ""), wavelength, time, exposure))
    bits = int(pixels.get("SignificantBits", 0)) or None
    return _described(variable, facts, bits=bits, description=image.findtext("{*}Description"))


def _channel_wavelengths(channels: list[Element]) -> list[float | None]:
    """Return the first of emission, excitation and name that tells every channel apart."""
    for kind in ("Emission", "Excitation"):
        stated = [_quantity(channel, f"{kind}Wavelength", NANOMETRES, "nm") for channel in channels]
        if len(set(stated) - {None, 0}) == len(channels):
            return stated
    named = wavelengths_in([channel.get("Name", "") for channel in channels], is_label=True)
    return named if len(set(named) - {None, 0}) == len(channels) else [None] * len(channels)


def _modulo_wavelengths(image: Element, ome: Element) -> list[float]:
    """Return the wavelengths of an axis that is folded into another, if there is one."""
    own = {reference.get("ID") for reference in image.findall("{*}AnnotationRef")}
    for note in ome.iterfind("{*}StructuredAnnotations/*"):
        for along in note.iterfind(".//*[@Type='lambda']") if note.get("ID") in own else ():
            values = [float(label.text or "") for label in along]
            if not values:
                start, end = float(along.attrib["Start"]), float(along.attrib["End"])
                step = float(along.get("Step", 1))
                values = np.arange(start, end + step, step).tolist()
            scale = NANOMETRES.get(along.get("Unit", "").lower())
            return [round(value * scale, 9) for value in values] if scale else []
    return []


def _quantity(element: Element, name: str, units: dict[str, float], default: str) -> float | None:
    if (value := element.get(name)) is None:
        return None
    unit = element.get(f"{name}Unit", default)
    if unit.lower() not in units:
        caveat(f"The file's {name} is in the unknown unit {unit!r}, and is not used.")
        return None
    number, scale = float(value), units[unit.lower()]
    return (number if scale == 1 else round(number * scale, 9)) if math.isfinite(number) else None


class _Image(NamedTuple):
    page: Plane
    place: _Json  # its number or name on each axis
    record: _Json


def acquisition_files(path: Path) -> list[Path]:
    """Return the TIFFs of the acquisition that a folder holds or a file belongs to, if any."""
    if not path.is_dir():  # A stack goes on in further files past 4 GB.
        near = tiffs_in(path.parent) if "_MMStack" in path.name else [path]
        files = [file for file in near if _PART.sub("", file.name) == _PART.sub("", path.name)]
    elif not (files := tiffs_in(path)):  # Each position has a folder, as may each resolution.
        folders = [file.parent for file in path.glob(f"*/{_RECORDS}")] + [path / "Full resolution"]
        files = [file for folder in sorted(folders) for file in tiffs_in(folder)]
    singles = [file for file in files if _place_in(file.name) and file != path]
    indexed = [f for f in files if "NDTiffStack" in f.name and f.with_name(_INDEX).is_file()]
    return singles or indexed or [file for file in files if file.is_file() and _is_stack(file)]


def _is_stack(file: Path) -> bool:
    with file.open("rb") as stream:  # The mark of the index map follows the TIFF header.
        return int.from_bytes(stream.read(12)[8:], "little") == 54773648


def _place_in(name: str) -> dict[str, Any]:
    if parts := _IMAGE_NAME.fullmatch(name):
        return {axis: int(n) for axis, n in re.findall(r"([a-z]+)(\d+)", parts[1])}
    if parts := _OLD_IMAGE_NAME.fullmatch(name):
        return {"time": int(parts["time"]), "channel": parts["channel"], "z": int(parts["z"])}
    return {}


def open_acquisition(path: Path, resources: ExitStack) -> Container:
    """Open an acquisition as one variable. It has ``time``, and any other axis that varies.

    Each layout places an image on named axes, and gives it a JSON record. The order of files and
    pages is not the order of capture.
    """
    files = acquisition_files(path)
    key = resources.enter_context(tifffile.TiffFile(files[0])).pages.first
    if _place_in(files[0].name):
        images = list(_single_images(files))
    elif _is_stack(files[0]):
        images = [image for file in files for image in _stack_images(file)]
    else:
        images = list(_ndtiff_images(files[0].parent, key))
    labels = _axis_labels(images)
    check_page_count(path, [len(own) for own in labels.values()])
    pages = np.full([len(own) for own in labels.values()], None)
    for (page, place, _), wavelength in zip(images, _image_wavelengths(images), strict=True):
        at = tuple(own.index(place.get(axis, own[0])) for axis, own in labels.items())
        if pages[at] and pages[at].path != page.path:
            raise InputError(
                f"{pages[at].path} and {page.path.name} are of different acquisitions. Name one."
            )
        pages[at] = replace(page, wavelength=wavelength)
    tags = {"bits": int(images[0].record["BitDepth"] or 0) or None}
    beside = (folder / name for folder in {f.parent for f in files} for name in (_RECORDS, _INDEX))
    sidecars = tuple(sorted(filter(Path.is_file, beside)))
    return Container({"data": stack(pages, list(labels), key, tags)}, sidecars=sidecars)


def _axis_labels(images: list[_Image]) -> dict[str, Any]:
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
        yield _image(Plane(file), place, own.get(file.name) or own.get(old_key, {}), summary)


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
        yield _image(Plane(file, number, offset=offset, layout=layout), place, record, {})
    if file.stat().st_size > record_offset + record_size + key.nbytes:
        caveat(f"{file.name} goes on past the last image in {_INDEX}, which may be cut short.")


def _image(page: Plane, place: _Json, record: _Json, summary: _Json) -> _Image:
    """Keep what is used of an image's record, with what the summary says of its channel."""
    channel = place.get("channel", 0)
    name = dict(enumerate(summary.get("ChNames", []))).get(channel, channel)
    used = {"Channel": name, "BitDepth": summary.get("BitDepth")}
    used |= {key: value for key, value in record.items() if _USED.fullmatch(key)}
    time = None if (ms := record.get("ElapsedTime-ms")) is None else float(ms) / 1000
    exposure = float(record.get("Exposure-ms", record.get("Exposure")) or 0) / 1000 or None
    page = replace(page, name=str(used["Channel"]), time=time, exposure=exposure)
    return _Image(page, place, used)


def _image_wavelengths(images: list[_Image]) -> list[float | None]:
    """Return each image's wavelength: a tunable filter's setting, or else its channel's name."""
    settings = [key for key in images[0].record if "-Wavelength" in key]
    for key in (*settings, "Channel"):
        found = wavelengths_in([str(image.record.get(key)) for image in images], is_label=True)
        if all(found) and len(set(found)) > 1:
            return found
    return [None] * len(images)
