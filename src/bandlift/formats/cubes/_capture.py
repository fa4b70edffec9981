"""A spectral camera's capture folder: an ENVI scan beside its dark and white references.

Specim names them DARKREF_NAME, WHITEREF_NAME and WHITEDARKREF_NAME, in a subfolder called capture.
Headwall names them darkReference and whiteReference.
"""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from bandlift.errors import InputError
from bandlift.formats.cubes import _envi
from bandlift.formats.cubes._envi_header import read_header
from bandlift.formats.cubes._stored import Request, Stored
from bandlift.formats.cubes._variables import SeveralCubes

_REFERENCE = re.compile(r"(white.?dark|dark|white).?ref(?:erence)?(?:[_ .-](.*))?", re.IGNORECASE)
_NOT_A_SCAN = re.compile(r"reflectance_.*|.*\.(std|flags)|\..*", re.IGNORECASE)


def recognises(folder: Path) -> bool:
    """Whether a folder holds a scan and a reference."""
    return all(_contents(folder))


def load(path: Path, request: Request) -> Stored:
    """Open the scan, and name the references with which it is to be calibrated."""
    scans, references = _contents(path)
    named = scans.keys() & {owner for _, owner in references.values()}
    names = sorted(named or scans)
    if request.variable not in scans and (request.variable is not None or len(names) > 1):
        raise SeveralCubes(
            f"{path} holds the scans {', '.join(names)}. Choose one with variable= in Python, or "
            "extract it with `bandlift convert --variable NAME`.",
            {name: list(read_header(scans[name]).shape) for name in names},
        )
    name, chosen = request.variable or names[0], {}
    for role in sorted({role for role, _ in references.values()}):
        owners = {file: owner for file, (kind, owner) in references.items() if kind == role}
        found = [file for file in owners if owners[file] == name] or list(owners)
        if len(found) > 1 and role not in request.references:
            raise InputError(
                f"{path} has several references that could be {name}'s: "
                f"{', '.join(file.name for file in found)}. Move away all but one."
            )
        chosen[role] = found[0]
    stored = _envi.load(scans[name], request)
    return replace(stored, references=chosen)


def has_references(scan: Path) -> bool:
    """Whether either file of an ENVI pair has a reference beside it that is named after it."""
    names = (f"{role}_{scan.name}" for role in ("DARKREF", "WHITEREF"))
    return any(os.path.exists(scan.with_name(name)) for name in names)  # noqa: PTH110


def _contents(folder: Path) -> tuple[dict[str, Path], dict[Path, tuple[str, str]]]:
    """Return the scans' headers by name, and for each reference its role and its scan's name."""
    scans, references = {}, {}
    with suppress(OSError):
        folder = folder / "capture" if (folder / "capture").is_dir() else folder
        for header in sorted(folder.glob("*.[hH][dD][rR]")):
            if match := _REFERENCE.fullmatch(header.stem):
                role = "_".join(re.findall("white|dark", match[1].lower()))
                references[header] = role, match[2] or ""
            elif not _NOT_A_SCAN.fullmatch(header.stem):
                scans[header.stem] = header
    return scans, references
