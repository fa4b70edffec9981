"""The forms of file that hold spectra, each known by its content.

Adding one takes a function from a `Source` to `Readings`, and a line in `FORMS`.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from bandlift.formats._instruments import (
    asd,
    avantes,
    charts,
    jcamp,
    lamp_meters,
    libraries,
    ocean_optics,
    spectroradiometers,
)
from bandlift.formats._instruments.headings import chosen_columns, interpret
from bandlift.formats._instruments.readings import Readings, Source
from bandlift.formats._opening import decoding, first_bytes
from bandlift.formats._tables import read_table
from bandlift.formats._tables.reading import is_container
from bandlift.formats._tables.table import Table

PLAIN = "table"
_SEARCHED = 16384


class Form(NamedTuple):
    """One kind of file.

    Attributes:
        name: What `info` and messages call it.
        signature: A pattern for its first bytes; as text, a pattern for any of its first lines;
            or a function that tests the file.
        read: Its reader.
        has_headings: Whether the reader itself attends to the user's choice of columns.
    """

    name: str
    signature: bytes | str | Callable[[Path], bool]
    read: Callable[[Source], Readings]
    has_headings: bool = False


FORMS = (
    Form("ENVI library", libraries.is_envi_library, libraries.read_envi),
    Form("NUS", libraries.is_nus, libraries.read_nus),
    Form("ASD", rb"(ASD|as[2-9]).{196}[\0-\3]", asd.read_binary),
    Form("Avantes AvaSoft 8", rb"AVS8\d", avantes.read_version_8),
    Form("Avantes AvaSoft 6 or 7", rb"\0\0[\x70\x8c]\x42", avantes.read_version_7),
    Form("Ocean Optics ProcSpec", rb"PK\x03\x04.{26}(ps_\d+\.xml|OOI)", ocean_optics.read_archive),
    Form("CxF3", r"<(\w+:)?CxF[\s>]", charts.read_cxf),
    Form("IES TM-27", r"<(\w+:)?IESTM27", lamp_meters.read_tm27),
    Form("JCAMP-DX", r"^ *## ?(JCAMP.?DX|XYDATA|XYPOINTS) *=", jcamp.read),
    Form("CGATS", r"^\W{0,9}BEGIN_DATA_FORMAT", charts.read_cgats),
    Form("Ocean Optics", r"^\W?>>>>> ?(Begin|Comienza).{0,40}Data", ocean_optics.read_text, True),
    Form("Avantes", r"^Wave *[;,\t].*\n\[nm\]", avantes.read_text, True),
    Form("ASD text", r"^Text conversion of header|^Wavelength\W.*\.asd\b", asd.read_text, True),
    Form("SVC", r"Spectra Vista SIG Data", spectroradiometers.read_svc, True),
    Form("Spectral Evolution", r"^Data:\W*\n.{0,9}Wvl", spectroradiometers.read_sed, True),
    Form(
        "Wasatch", r"^(Pixel,)?Wavelength,(\w+,)?Processed", spectroradiometers.read_wasatch, True
    ),
    Form("ECOSTRESS", r"^Y Units *:.*\n\W?First X Value", libraries.read_ecostress),
    Form("USGS", r"\A *\S+ +Record= *\d+:", libraries.read_usgs),
    Form("USGS splib06", r"^USGS Digital Spectral Library", libraries.read_splib06),
    Form("SFU", libraries.SFU_HEADER, libraries.read_sfu),
    Form("Sekonic", r"^\W?Spectral Data \d+ ?\[nm\]", lamp_meters.read_rows),
    Form("UPRtek or LI-COR", r"^\W?Model Name(?s:.*?)^\W?\d{3} ?nm", lamp_meters.read_rows),
    Form("LI-COR LI-1800", r'^"?FILE:.*\n"?REM:', lamp_meters.read_li1800),
)


def binary_form(path: Path) -> Form | None:
    """Return the form of a file that is not text, if it is an instrument's or a library's."""
    start = first_bytes(path, 512)
    for form in FORMS:
        if callable(form.signature) and form.signature(path):
            return form
        if isinstance(form.signature, bytes) and re.match(form.signature, start, re.DOTALL):
            return form
    return None


def read_file(source: Source) -> Readings:
    """Return the spectra in any file, as it declares them."""
    if form := _form(source):
        readings = _read(form, source)
    else:
        readings = replace(interpret(_plain_table(source), source), form=PLAIN)
    return replace(readings, table=readings.table.without_empty_bands(str(source.path)))


def read_columns(path: Path) -> Table:
    """Return a file's values with no judgement of what a plain table's columns are."""
    form = _form(source := Source(path))
    return _read(form, source).table if form else _plain_table(source)


def _plain_table(source: Source) -> Table:
    text = None if is_container(source.path) else source.text
    return read_table(source.path, source.wavelengths, text)


def _form(source: Source) -> Form | None:
    if (form := binary_form(source.path)) or is_container(source.path):
        return form
    start = source.text[:_SEARCHED]
    for form in FORMS:
        if isinstance(form.signature, str) and re.search(form.signature, start, re.MULTILINE):
            return form
    return None


def _read(form: Form, source: Source) -> Readings:
    with decoding(source.path, f"in the form {form.name}"):
        readings = replace(form.read(source), form=form.name)
    if form.has_headings or not (chosen := chosen_columns(readings.table, source)):
        return readings
    fields = {name: [items[index] for index in chosen] for name, items in readings.fields.items()}
    return replace(readings, table=readings.table.only(chosen), fields=fields)
