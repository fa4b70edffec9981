"""Every way of saving one table gives one result, and damage gives a message."""

import itertools
import json

import h5py
import numpy as np
import openpyxl
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st

from bandlift import InputError, load_camera, load_illuminant
from bandlift.formats import _sheets as cells
from bandlift.formats._instrument_files import read_colours
from bandlift.formats._sheets import csv_text, read_rows, write_csv
from bandlift.formats._spectra import is_table, read_spectra

GRID = np.arange(400.0, 701.0, 20.0)
CURVES = np.array([0.01 + 0.9 * np.exp(-(((GRID - p) / 50) ** 2)) for p in (600, 540, 460)]).round(
    4
)
R, G, B = CURVES
NAMES = ("wavelength", "R", "G", "B")


def lines(*columns, header=NAMES, separator=","):
    rows = [*([header] if header else []), *zip(*(columns or (GRID, R, G, B)), strict=True)]
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def across(header, *rows):
    return "".join(",".join(map(str, row)) + "\n" for row in (header, *rows))


def saved(tmp_path, text, name="table.csv"):
    path = tmp_path / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def assert_clean(path):
    camera = load_camera(path)
    np.testing.assert_allclose(camera.wavelengths, GRID)
    np.testing.assert_allclose(camera.curves, CURVES, atol=1e-9)
    assert camera.channels == ("R", "G", "B")


LONG = [
    (w, c, v)
    for c, curve in zip("BRG", (B, R, G), strict=True)
    for w, v in zip(GRID, curve, strict=True)
]
SHUFFLED = np.random.default_rng(0).permutation(len(GRID))
TEXTS = {
    "clean": lines(),
    "line breaks in headings": lines(
        GRID, B, G, R, header=('"Wavelength\n(nm)"', '"B\nQE"', '"G\nQE"', '"R\nQE"')
    ),
    "spectrometer": "Number of Pixels: 16\n>>>Begin<<<\n"
    + lines(header=None, separator="\t")
    + ">>>End<<<",
    "pixel numbers": lines(range(7, 23), GRID, R, G, B, header=("Pixel", *NAMES)),
    "light meter": "Peak Wavelength,570\nPurity,12.1\n\n"
    + lines([f"Data {w:g}[nm]" for w in GRID], R, G, B, header=None)
    + "\nCRI,95.1",
    "named cells": across(
        ["id", *(f"Wavelength_{w:g}" for w in GRID)], ["r", *R], ["g", *G], ["b", *B]
    ),
    "tabs": lines(separator="\t"),
    "bars": lines(separator=" | "),
    "spaces": lines(
        header=("Wavelength (nm)", "Red (%)", "Green (%)", "Blue (%)"), separator="   "
    ),
    "spaces, long names": lines(
        GRID, B, G, R, header=("Wave length", "ch 1", "ch 2", "ch 3"), separator=" "
    ),
    "semicolons and decimal commas": lines(separator=";").replace(".", ","),
    "tabs and decimal commas": lines(separator="\t").replace(".", ","),
    "quoted decimal commas": '"'
    + lines(separator='","').replace(".", ",").replace("\n", '"\n"')[:-1],
    "Excel's hint": "sep=;\n" + lines(separator=";"),
    "title": "Lab 2, camera 550\nExposure (ms),500\n\n" + lines(),
    "versioned title": "Version;1.5\n" + lines(separator=";").replace(".", ","),
    "settings": "Wavelength range,400,700\nGain,200\n" + lines(),
    "units row": lines().replace("B\n", "B\nnm,a.u.,a.u.,a.u.\n"),
    "footer": lines() + "\nMeasured in 2020\nTotal,1.5,2.5,3.5\n",
    "comments": "# 350,1,2,3\n" + lines().replace("500.0", "# halfway\n500.0"),
    "commented header": "# " + lines(GRID, B, G, R, header=("nm", "b", "g", "r"), separator=" "),
    "no header": lines(header=None),
    "no header, blue first": lines(GRID, B, G, R, header=None),
    "unknown names": lines(GRID, G, B, R, header=("x", "one", "two", "three")),
    "named by peak": lines(GRID, B, G, R, header=("wavelength", 460, 540, 620)),
    "other order": lines(B, R, GRID, G, header=("QE_blue", "QE_red", "lambda", "QE_green")),
    "two greens": lines(GRID, B, G + 0.005, G - 0.005, R, header=("nm", "B", "Gb", "Gr", "R")),
    "descending": lines(GRID[::-1], R[::-1], G[::-1], B[::-1]),
    "shuffled": lines(*(column[SHUFFLED] for column in (GRID, R, G, B))),
    "micrometres": lines(GRID / 1000, R, G, B),
    "micrometres, no header": lines(GRID / 1000, R, G, B, header=None),
    "metres": lines(GRID / 1e9, R, G, B),
    "angstroms": lines(GRID * 10, R, G, B, header=("Wavelength (Å)", *"RGB")),
    "units in cells": lines([f"{w:g} nm" for w in GRID], R, G, B),
    "per cent signs": lines(GRID, *([f"{100 * v:.2f}%" for v in curve] for curve in CURVES)),
    "index": lines(range(len(GRID)), GRID, R, G, B, header=("", *NAMES)),
    "R's row names": lines(range(1, len(GRID) + 1), GRID, R, G, B, separator=" "),
    "notes": lines(GRID, R, G, B, ["ok"] * len(GRID), header=(*NAMES, "note")),
    "total": lines(GRID, R, G, B, R + G + B, header=(*NAMES, "Total")),
    "trailing separators": lines().replace("\n", ",,\r\n"),
    "repeated row": lines() + lines().splitlines()[-1],
    "rows": across(["nm", *GRID], ["blue", *B], ["red", *R], ["green", *G]),
    "bare rows": across(GRID, R, G, B),
    "rows in micrometres": across(GRID / 1000, R, G, B),
    "long": across(("wavelength", "channel", "value"), *LONG),
    "digitised pairs": "Blue,,Red,,Green,\n" + lines(GRID, B, GRID, R, GRID, G, header="XYXYXY"),
    "UTF-16": lines(separator="\t").encode("utf-16"),
    "byte-order mark": lines(header=None).encode("utf-8-sig"),
    "Windows text": lines(GRID / 1000, R, G, B, header=("µm", "Rot", "Grün", "Blau")).encode(
        "cp1252"
    ),
    "sorted index": lines(SHUFFLED, GRID, R, G, B, header=("", *NAMES)),
    "thinned index": lines(range(3, 160, 10), GRID, R, G, B, header=("", *NAMES)),
    "index last": lines(GRID, R, G, B, range(16), header=(*NAMES, "Pixel")),
    "error bars": lines(GRID, R, R / 50, G, B, B / 50, header=("nm", "R", "R_std", *"GB", "SD")),
    "photon energy": lines(GRID, 1240 / GRID, R, G, B, header=("nm", "Energy (eV)", *"RGB")),
    "empty notes": lines(header=(*NAMES, "notes")),
    "MATLAB's comment": lines(header=("%", "wl", *"RGB"), separator=" "),
    "rows named by colour": across(["#", *GRID], ["#ff0000", *R], ["green", *G], ["#3", *B]),
    "row set aside": lines().replace("500.0", "#490,0.5,0.5,0.5\n500.0"),
    "underscored cells": across([f"{w:g}_nm" for w in GRID], R, G, B),
    "old Mac": lines().replace("\n", "\r"),
}


@pytest.mark.parametrize("form", TEXTS)
def test_text_as_people_save_it(tmp_path, form):
    assert_clean(saved(tmp_path, TEXTS[form]))


@pytest.mark.parametrize(
    "text",
    [
        *(lines(header=(mark, "nm", *"xyz"), separator=" ") for mark in ("#", ";", "%", "!", "//")),
        lines(header=("; wavelength", *"xyz"), separator=" "),
        lines(header=("#", "wavelength", *"xyz")),
        lines(header=("wavelength", *"xyz")).replace("z\n", "z\n[nm],a.u.,-,1/1\n"),
        lines(range(1, 17), GRID, R, G, B, header=("wl", *"xyz"), separator=" "),
    ],
    ids=lambda text: text[:12],
)
def test_labels_stay_with_their_columns(tmp_path, text):
    spectra = read_spectra(saved(tmp_path, text))
    assert spectra.metadata["labels"] == list("xyz")
    np.testing.assert_allclose(spectra.data[:, 0], CURVES, rtol=1e-6)


ROWS = np.column_stack([GRID, *CURVES]).tolist()
DOCUMENTS = {
    "lists": {"blue": list(B), "wavelengths": list(GRID), "red": list(R), "green": list(G)},
    "nested": {
        "camera": {
            "iso": 100,
            "wl": list(GRID),
            "qe": dict(zip("rgb", CURVES.tolist(), strict=True)),
        }
    },
    "matrix": {"lambda": list(GRID), "values": CURVES[::-1].tolist(), "names": list("BGR")},
    "records": [dict(zip(NAMES, row, strict=True)) for row in ROWS],
    "rows": [NAMES, *ROWS],
    "split": {"columns": NAMES, "index": list(range(len(ROWS))), "data": ROWS},
    "by wavelength": {f"{row[0]:g}": row[1:] for row in ROWS},
    "by channel": {
        c: dict(zip(map(str, GRID), v, strict=True)) for c, v in zip("GRB", (G, R, B), strict=True)
    },
    "indexed": {n: dict(enumerate(v)) for n, v in zip(NAMES, (GRID, R, G, B), strict=True)},
    "channel records": [
        {"name": c, "wavelength": list(GRID), "value": list(v)}
        for c, v in zip("BGR", (B, G, R), strict=True)
    ],
}


@pytest.mark.parametrize("form", DOCUMENTS)
def test_json(tmp_path, form):
    assert_clean(saved(tmp_path, json.dumps(DOCUMENTS[form]), "camera.json"))


def test_json_with_comments_and_a_range(tmp_path):
    curves = json.dumps({"red_ssf": list(R), "green_ssf": list(G), "blue_ssf": list(B)})
    start = '// "a" camera\n{"url": "a://b", "ssf_bands": [400, 700, 20], // first, last, step\n'
    assert_clean(saved(tmp_path, start + curves[1:], "camera.ssf"))


@pytest.mark.parametrize(
    "variables",
    [
        {"wavelength": GRID, "data": CURVES.T},
        {"w": GRID, "F": CURVES[::-1]},
        {"wave": GRID / 1000, "blue": B, "green": G, "red": R},
        {"camera": {"wave": GRID, "qe": CURVES, "pitch": 1.4}},
        {"table": np.array(ROWS)},
        {"wl": GRID, "data": CURVES[::-1], "names": np.array(["blue", "green", "red"], object)},
    ],
)
def test_matlab(tmp_path, variables):
    scipy.io.savemat(tmp_path / "camera.mat", variables)
    assert is_table(tmp_path / "camera.mat")
    assert_clean(tmp_path / "camera.mat")


def test_matlab_7_3(tmp_path):
    path = tmp_path / "camera.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        file["wavelength"], file["data"] = GRID[:, None], CURVES
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    assert is_table(path)
    assert_clean(path)


def test_matlab_with_several_candidates_or_a_cube(tmp_path):
    scipy.io.savemat(tmp_path / "two.mat", {"wl": GRID, "nikon": CURVES, "canon": CURVES})
    with pytest.raises(InputError, match="nikon, canon"):
        load_camera(tmp_path / "two.mat")
    scipy.io.savemat(tmp_path / "cube.mat", {"scene": {"wl": GRID, "rad": np.ones((2, 2, 16))}})
    assert not is_table(tmp_path / "cube.mat")


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("curves")
    for row in (["Camera 7"], [], NAMES, *ROWS):
        sheet.append([None, *row])
    sheet["C5"] = str(sheet["C5"].value).replace(".", ",")
    book.save(tmp_path / "camera.xlsx")
    assert_clean(tmp_path / "camera.xlsx")
    book.copy_worksheet(sheet)
    book.save(tmp_path / "camera.xlsx")
    with pytest.raises(InputError, match="several sheets"):
        load_camera(tmp_path / "camera.xlsx")


def test_names_outrank_peaks(tmp_path):
    camera = load_camera(saved(tmp_path, lines(header=("nm", "blue", "green", "red"))))
    np.testing.assert_array_equal(camera.curves, CURVES[::-1])


def test_other_channel_counts_keep_their_order(tmp_path):
    camera = load_camera(saved(tmp_path, lines(GRID, B, G, R, R**2, header=("nm", *"BGR", "NIR"))))
    assert camera.channels == ("B", "G", "R", "NIR")
    np.testing.assert_array_equal(camera.curves[0], B)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("wavelength,R,G,B\n", "no values against wavelengths"),
        (lines(range(len(GRID)), R, G, B), "no values against wavelengths"),
        (lines(1e7 / GRID, R, G, B, header=("wavenumber", *"RGB")), "wavelengths"),
        (lines().replace(",0.91,", ",0.9l,", 1), "line 9, column 3"),
        (lines().replace(",0.91,", ",,", 1), "540 nm for G"),
        (lines().replace("400.0", "4OO"), "should be a wavelength"),
        (lines().replace("500.0", ""), "should be a wavelength"),
        (lines().replace("500.0", "520"), "520 nm comes twice"),
        (lines(GRID.astype(int), R, G, B).replace(".", ","), "decimal commas"),
        (lines(GRID, R, G, B, GRID, B, G, R, header=NAMES * 2), "side by side"),
        (lines(GRID, R, G), "Channel B .* no numbers"),
        (lines(GRID, R, ["#REF!"] * 16, B), "Channel G .* no numbers"),
        (lines(GRID, R, G, B, header=("nm", "ch1", "ch2", "ch3", "ch4")), "Channel ch4"),
        (lines(GRID, R, G, [b if b > 0.1 else "<0.1" for b in B]), "'<0.1' is not a number"),
        (lines().replace(",0.91,", ",-9999,", 1), "540 nm for G"),
        (lines(GRID / 250, R, G, B, header=("Energy (eV)", *"RGB")), "wavelengths"),
        (lines(GRID, *np.log(CURVES)), "logarithms"),
        ("nm\tpower\n400\t1,234\n410\t2,345\n420\t3,456\n", "decimals or thousands"),
        ("nm;power\n1.200;9.234\n1.210;12.345\n1.220;3.456\n", "decimals or thousands"),
        (across(["id", "#REF!", *GRID[1:]], ["a", *R], ["b", *G]), "should be a wavelength"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not a table"),
        (b"PK\x03\x04 cut short", "XLSX"),
        ('{"wavelength": [400, 500', "JSON"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        load_camera(saved(tmp_path, text))
    assert "table.csv" in str(refusal.value)


def test_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(cells, "MAX_TABLE_BYTES", 100)
    with pytest.raises(InputError, match="past the limit"):
        load_camera(saved(tmp_path, lines()))


def test_a_damaged_cell_is_refused_or_changes_nothing_else(tmp_path):
    clean = [line.split(",") for line in lines().splitlines()]
    junk = ["", "x", "#REF!", "1e999", "0.1.2", '"', "nan", "0,5", "--", "\t", "about 5"]
    # The heading, the first and the last row differ from those between.
    for line, column, cell in itertools.product((0, 1, 8, -1), range(4), junk):
        rows = [list(row) for row in clean]
        rows[line][column] = cell
        try:
            assert_clean(saved(tmp_path, across(*rows)))
        except InputError as error:
            assert "table.csv" in str(error)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("seed", "read"), list(enumerate([load_camera, load_illuminant, read_spectra, read_rows]))
)
def test_mutated_files_never_crash(tmp_path, seed, read):
    random = np.random.default_rng(seed)  # They share a parser, so each gets other mutations.
    sources = [*TEXTS.values(), *map(json.dumps, DOCUMENTS.values())]
    outcomes = set()
    for source in sources * 2:
        raw = bytearray(source if isinstance(source, bytes) else source.encode())
        for _ in range(random.integers(1, 5)):
            at, width = random.integers(len(raw) + 1), random.choice([0, 1, 3, 40, 4000])
            raw[at : at + width] = random.choice(list(b'019e.,;-"#%\n\t []{}x'), 2).tolist()
        try:
            read(saved(tmp_path, bytes(raw)))
            outcomes.add("read")
        except InputError as error:
            assert "table.csv" in str(error)
            outcomes.add("refused")
    assert "read" in outcomes or read is load_illuminant  # which refuses three spectra


@given(
    count=st.integers(1, 6),
    first=st.integers(300, 500),
    step=st.sampled_from([1, 2.5, 5, 10]),
    separator=st.sampled_from(",;\t "),
    by_rows=st.booleans(),
    per_cent=st.booleans(),
)
def test_spectra_round_trip(tmp_path_factory, count, first, step, separator, by_rows, per_cent):
    grid = first + step * np.arange(12)
    spectra = np.random.default_rng(first).uniform(0.05, 1, (count, 12)).round(4)
    labels = [f"leaf_{n}" for n in range(count)]
    values = (spectra * (100 if per_cent else 1)).round(4)
    table = [["wavelength", *grid], *([n, *v] for n, v in zip(labels, values, strict=True))]
    rows = table if by_rows else zip(*table, strict=True)
    text = "\n".join(separator.join(map(str, row)) for row in rows)
    text = text.replace(".", ",") if separator == ";" else text
    cube = read_spectra(saved(tmp_path_factory.mktemp("spectra"), text))
    np.testing.assert_allclose(cube.data[:, 0], spectra, rtol=1e-6)
    np.testing.assert_allclose(cube.wavelengths, grid)
    assert cube.metadata["labels"] == labels


def test_spectra_beside_other_measures(tmp_path):
    header = ["ID", "L*", "R2", *(f"R{w:g}" for w in GRID), "moisture"]
    rows = [[401 + n, 55.5, 0.9, *CURVES[n % 3], 12.5] for n in range(30)]
    cube = read_spectra(saved(tmp_path, across(header, *rows)))
    np.testing.assert_allclose(cube.data[:, 0], np.tile(CURVES, (10, 1)), rtol=1e-6)


@pytest.mark.parametrize("heading", ["Dominant Wavelength", "Peak wavelength (nm)", "lambda d"])
@pytest.mark.parametrize("order", [np.sort, np.asarray])
def test_a_wavelength_of_each_sample_is_not_the_axis(tmp_path, heading, order):
    own = order(np.random.default_rng(0).uniform(470, 620, 40).round(2))
    rows = [[f"tile{n}", nm, *CURVES[n % 3]] for n, nm in enumerate(own)]
    path = saved(tmp_path, across(["name", heading, *(f"{w:g}nm" for w in GRID)], *rows))
    np.testing.assert_allclose(read_spectra(path).data[:3, 0], CURVES, rtol=1e-6)


def test_spectra_with_given_wavelengths(tmp_path):
    path = saved(tmp_path, across(R, G, B))
    with pytest.raises(InputError, match="wavelengths"):
        read_spectra(path)
    np.testing.assert_allclose(read_spectra(path, GRID).data[:, 0], CURVES, rtol=1e-6)


def test_instruments_exports(tmp_path):
    header = ("nm", "Sample", "Dark", "Reference", "Reflectance (%)")
    text = lines(GRID, 900 * R + 90, 90 + B, 990 + G, 100 * R, header=header)
    np.testing.assert_allclose(read_spectra(saved(tmp_path, text)).data, [[R]], rtol=1e-6)
    fields = " ".join(f"SPEC_{w:g}" for w in GRID)
    argyll = f'SPECT\nSPECTRAL_BANDS "16"\n{fields}\nNUMBER_OF_SETS 1\n{" ".join(map(str, R))}'
    np.testing.assert_allclose(load_illuminant(saved(tmp_path, argyll, "lamp.sp")).power, R)
    with pytest.raises(InputError, match="logarithmic"):
        read_spectra(saved(tmp_path, lines(GRID, -np.log10(R), header=("nm", "Abs"))))


def test_a_standard_is_not_an_error_bar(tmp_path):
    text = lines(GRID, R, G, B / 9, header=("nm", "Batch", "Std", "Black std"))
    assert read_spectra(saved(tmp_path, text)).metadata["labels"] == ["Batch", "Std", "Black std"]


@pytest.mark.parametrize("cell", ["550 nm", "scan 20240101 120000"])
def test_the_header_s_separator_outranks_spaces(tmp_path, cell):
    rows = read_rows(saved(tmp_path, f"frame,what\n0,{cell}\n10,{cell}"))
    assert rows == [["frame", "what"], [0, cell], [10, cell]]


def test_radiance_is_not_taken_for_per_cent(tmp_path):
    cube = read_spectra(saved(tmp_path, lines(GRID, 50 * R, header=("nm", "Radiance"))))
    np.testing.assert_allclose(cube.data[0, 0], 50 * R, rtol=1e-6)
    assert cube.metadata["quantity"] == "radiance"


def test_lamps(tmp_path):
    counts = [f'"{value:,.1f}"' for value in 9000 * R]
    lamp = load_illuminant(saved(tmp_path, lines(GRID, counts, header=("nm", "counts"))))
    np.testing.assert_allclose(lamp.power, 9000 * R, atol=0.06)
    assert load_illuminant(lamp) is lamp
    rising = load_illuminant(saved(tmp_path, lines(GRID / 1000, GRID + 3, header=("wl", "counts"))))
    np.testing.assert_allclose(rising.wavelengths, GRID)
    assert [load_illuminant(n).name for n in (2900, "2900 k", "d65")] == ["2900K", "2900K", "D65"]
    for source, cause in (
        (saved(tmp_path, lines()), "R, G, B"),
        ("no.csv", "exist"),
        ("D6O", "CIE"),
    ):
        with pytest.raises(InputError, match=cause):
            load_illuminant(source)


def test_rows_and_csv(tmp_path):
    text = "# a schedule\nframe;file;time\n\n1;a 1.png;0,5\n2;;1,25\n"
    expected = [["frame", "file", "time"], [1, "a 1.png", 0.5], [2, "", 1.25]]
    assert read_rows(saved(tmp_path, text)) == expected
    assert csv_text([["=1+1", " @x", "-2.5", -3, "a,b"]]) == "'=1+1,' @x,-2.5,-3,\"a,b\"\n"
    write_csv(expected, tmp_path / "out.csv")
    assert read_rows(tmp_path / "out.csv") == expected
    with pytest.raises(InputError, match="exists"):
        write_csv([], tmp_path / "out.csv")


@pytest.mark.parametrize(
    ("axis", "label"),
    [
        *((axis, "R") for axis in ("nm", "Wavelength (um)", "wl [A]", "x", "peak wavelength")),
        *(("nm", label) for label in (" Reflectance (%)", "NA", "index", "lambda 2", "Abs")),
    ],
)
def test_a_tidy_table_reads_as_it_does_above_a_comment(tmp_path, axis, label):
    def outcome(text):
        try:
            cube = read_spectra(saved(tmp_path, text))
        except InputError as error:
            return str(error)
        return cube.data.tobytes(), cube.wavelengths.tolist(), cube.metadata

    values = R, np.arange(len(GRID)), np.where(GRID == 500, -9999, R), np.r_[np.inf, R[1:]]
    for grid, own, mark in itertools.product((GRID, GRID / 1e3, GRID[::-1]), values, ",\t"):
        text = lines(grid, own, header=(axis, label), separator=mark)
        assert outcome(text) == outcome(text + "# the end\n")


@pytest.mark.parametrize(
    "text",
    [
        "name,L,a,b\nA1,35.5,\N{MINUS SIGN}8.25,5.5\nA2,40.5,4.25,2.5\n",
        "name,L,a,b\n,(%),(-),(-)\nA1,35.5,-8.25,5.5\nA2,40.5,4.25,2.5\n",
        "name,L,a,b\nA1,35.5,-8.25,5.5\nA2,40.5,4.25,2.5\nTotal,76,-4,8\n",
    ],
    ids=["a minus sign in UTF-8", "units", "a total"],
)
def test_a_charts_colours_as_spreadsheets_save_them(tmp_path, text):
    colours = read_colours(saved(tmp_path, text))
    assert colours.values.tolist() == [[35.5, -8.25, 5.5], [40.5, 4.25, 2.5]]
    assert colours.fields["SAMPLE_NAME"] == ["A1", "A2"]


@pytest.mark.parametrize("first", ["n/a", "#DIV/0!", "4OO"])
def test_a_spoilt_first_wavelength_is_not_taken_for_a_heading(tmp_path, first):
    assert cells.read_wavelengths(saved(tmp_path, "Bands\nnm\n420\n440\n")) == [420, 440]
    with pytest.raises(InputError, match="only wavelengths"):
        cells.read_wavelengths(saved(tmp_path, f"nm\n{first}\n420\n440\n"))
