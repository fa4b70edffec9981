"""The forms of file that hold spectra, each known by its content.

Adding one takes a function from a `Source` to `Readings`, and a line in `FORMS`.
"""

import re
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bandlift.errors import InputError
from bandlift.formats._instruments import charts, libraries, spectrometers
from bandlift.formats._instruments.readings import Readings, Source, as_declared, samples_in
from bandlift.formats._opening import decoding
from bandlift.formats._tables.cells import COMPOUND, ZIP, NotSpectra, text_sheet, workbook_sheets
from bandlift.formats._tables.table import Table, find_table
from bandlift.formats._tables.variables import (
    json_variables,
    matlab_variables,
    table_from_variables,
)

PLAIN = "table"


class Form(NamedTuple):
    """One kind of file.

    Attributes:
        name: What `info` and messages call it. A plain table's columns have no fixed meaning.
        signature: A pattern for its first bytes; as text, a pattern for any line of its header;
            or a function that tests the file.
        read: Its reader.
    """

    name: str
    signature: bytes | str | Callable[[Source], bool]
    read: Callable[[Source], Readings]


def _plain(find: Callable[[Source], Table | None], source: Source) -> Readings:
    if (table := find(source)) is None:
        raise NotSpectra(
            f"{source.path} has no values against wavelengths. It needs a column or a row of "
            "wavelengths in nm or µm, best headed 'wavelength', with each spectrum beside it."
        )
    return Readings(table.without_summaries())


def _in_text(source: Source) -> Table | None:
    path, text = source.path, source.text
    if path.suffix.lower() == ".json" or re.match(r'(\s|//.*)*+(\{\s*["/]|\[\s*[\[{])', text):
        return table_from_variables(json_variables(text, path), str(path), source.wavelengths)
    return find_table(text_sheet(text, path), str(path), source.wavelengths)


def _in_matlab(source: Source) -> Table | None:
    return table_from_variables(matlab_variables(source.path), str(source.path), source.wavelengths)


def _in_workbook(source: Source) -> Table | None:
    tables = {
        title: table
        for title, sheet in workbook_sheets(source.path).items()
        if (table := find_table(sheet, f"{source.path} (sheet {title})", source.wavelengths))
    }
    if len(tables) > 1:
        raise InputError(
            f"{source.path} has spectra on several sheets ({', '.join(tables)}). "
            "Save the one you mean as a file of its own."
        )
    return next(iter(tables.values()), None)


def _is_matlab(source: Source) -> bool:
    return source.start.startswith(b"MATLAB") or source.path.suffix.lower() == ".mat"


FORMS = (
    Form("ENVI library", libraries.is_envi_library, libraries.read_envi),
    Form("NUS", libraries.is_nus, libraries.read_nus),
    Form("ASD", rb"(ASD|as[2-9]).{196}[\0-\3]", spectrometers.read_asd),
    Form("Avantes AvaSoft 8", rb"AVS8\d", spectrometers.read_avasoft_8),
    Form("Avantes AvaSoft 6 or 7", rb"\0\0[\x70\x8c]\x42", spectrometers.read_avasoft_7),
    Form("Ocean Optics ProcSpec", ZIP + rb".{26}(ps_\d+\.xml|OOI)", spectrometers.read_proc_spec),
    Form(PLAIN, ZIP + b"|" + COMPOUND, partial(_plain, _in_workbook)),
    Form(PLAIN, _is_matlab, partial(_plain, _in_matlab)),
    Form("CxF3", r"<(\w+:)?CxF[\s>]", charts.read_cxf),
    Form("IES TM-27", r"<(\w+:)?IESTM27", libraries.read_tm27),
    Form("JCAMP-DX", r"^ *## ?(JCAMP.?DX|XYDATA|XYPOINTS) *=", libraries.read_jcamp),
    Form("CGATS", r"^\W{0,9}BEGIN_DATA_FORMAT", charts.read_cgats),
    Form("Ocean Optics", r"^\W?>>>>> ?(Begin|Comienza).{0,40}Data", spectrometers.read_ocean_text),
    Form("Avantes", r"^Wave *[;,\t].*\n\[nm\]", spectrometers.read_avantes_text),
    Form("ASD text", r"^Text conversion of h|^Wavelength\W.*\.asd\b", spectrometers.read_asd_text),
    Form("SVC", r"Spectra Vista SIG Data", spectrometers.read_svc),
    Form("Spectral Evolution", r"^Data:\W*\n.{0,9}Wvl", spectrometers.read_sed),
    Form("Wasatch", r"^(Pixel,)?Wavelength,(\w+,)?Processed", spectrometers.read_wasatch),
    Form("ECOSTRESS", r"^Y Units *:.*\n\W?First X Value", libraries.read_ecostress),
    Form("USGS", r"\A *\S+ +Record= *\d+:", libraries.read_usgs),
    Form("USGS splib06", r"^USGS Digital Spectral Library", libraries.read_splib06),
    Form("SFU", libraries.SFU_HEADER, libraries.read_sfu),
    Form("Sekonic", r"^\W?Spectral Data \d+ ?\[nm\]", libraries.read_lamp_meter),
    Form("UPRtek or LI-COR", r"^\W?Model Name(?s:.*?)^\W?\d{3} ?nm", libraries.read_lamp_meter),
    Form("LI-COR LI-1800", r'^"?FILE:.*\n"?REM:', libraries.read_li1800),
    Form(PLAIN, "", partial(_plain, _in_text)),
)


def binary_form(source: Source) -> Form | None:
    """Return the form of a file that is not text."""
    for form in FORMS:
        if callable(form.signature) and form.signature(source):
            return form
        if isinstance(form.signature, bytes) and re.match(form.signature, source.start, re.DOTALL):
            return form
    return None


def _stored(source: Source) -> Readings:
    if not (form := binary_form(source)):
        # The header ends at the line that starts a long run of numbers.
        header = re.split(r"\n *(?:\d[-+.,;\seE]*+){200}", source.text[:16384], maxsplit=1)[0]
        texts = (form for form in FORMS if isinstance(form.signature, str))
        form = next(form for form in texts if re.search(str(form.signature), header, re.MULTILINE))
    with nullcontext() if form.name == PLAIN else decoding(source.path, f"in the form {form.name}"):
        return replace(form.read(source), form=form.name)


def read_file(source: Source) -> Readings:
    """Return the spectra in any file, as it declares them."""
    stored, name = _stored(source), str(source.path)
    readings = samples_in(stored.table, source) if stored.form == PLAIN else stored
    readings = as_declared(readings, source)
    table = readings.table.without_empty_bands(name)
    return replace(readings, table=table, form=stored.form, name=name)


def read_columns(path: Path) -> Table:
    """Return a file's values with no judgement of their unit, or of a plain table's columns."""
    stored = _stored(Source(path))
    return stored.table.only(stored.usual) if stored.usual else stored.table
