"""Which columns of a plain table are spectra, on what scale, and how a folder is read as one."""

import instrument_files as forms
import numpy as np
import openpyxl
import pytest
from instrument_files import rows, saved

from bandlift import Caveat, InputError, load_illuminant, read_spectra
from bandlift.formats._spectra import convert_spectra, read_tables

GRID = np.arange(400.0, 701.0, 20.0)
LEAF = (0.1 + 0.5 * np.exp(-(((GRID - 550) / 60) ** 2))).round(4)
SAMPLE, DARK, WHITE = forms.counts(GRID, LEAF)
GLOSSY = np.where(abs(GRID - 550) < 40, 379, 100 * LEAF)


def table(header, *columns):
    return f"{header}\n" + rows(GRID, *columns, separator=",")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (table("nm,Reflectance (%)", LEAF), [LEAF / 100]),
        (table("nm,leaf\n,%R", LEAF), [LEAF / 100]),
        (table("Reflectance in percent\nnm,leaf", LEAF), [LEAF / 100]),
        (table("nm,%R", GLOSSY), [GLOSSY / 100]),
        (table("nm,18% grey", LEAF), [LEAF]),
        (table("Spectralon 99% reflectance\nnm,leaf", LEAF), [LEAF]),
        (table("Lamp power,100\nnm,leaf", 100 * LEAF), [LEAF]),
        (table("nm,Reflectance (%)", 100 * LEAF).replace("\n", "%\n").replace(")%", ")"), [LEAF]),
        (table("nm,sample no,leaf", 42, LEAF), [LEAF]),
        (table("nm,grey,leaf", 50, 100 * LEAF), [0 * LEAF + 0.5, LEAF]),
        (table("nm,dark skin,white,dark", LEAF, LEAF, LEAF / 9), [LEAF, LEAF, LEAF / 9]),
        (table("nm,Processed,Raw,Dark,Reference", 100 * LEAF, SAMPLE, DARK, WHITE), [LEAF]),
        ("Laser,on\n" + table("nm,Dark,Raw,Processed", DARK, SAMPLE, 100 * LEAF), [LEAF]),
        (table("nm,white (%R),red (%R)", 100, 100 * LEAF), [LEAF**0, LEAF]),
        (table("PPFD (umol/m2/s),12\nnm,lamp", LEAF), [LEAF]),
        (table("nm,Radiance,Reflectance", 50 * LEAF, LEAF), [LEAF]),
        (table("nm,leaf", LEAF) + "CCT,4000.5\nR1,81.5\nR10,90.5\n", [LEAF]),
        (table("nm,leaf", LEAF) + "720,#DIV/0!\n740,inf\n", [LEAF]),
        (table("a name\0\0\0\0\nnm,leaf", LEAF) + "\0" * 100, [LEAF]),
        ("id\tnm\tvalue\n" + rows(7, GRID, LEAF) + rows(9, GRID, LEAF / 2), [LEAF, LEAF / 2]),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_table_is_read_as_it_declares(tmp_path, text, expected):
    np.testing.assert_allclose(read_spectra(saved(tmp_path, text)).data[:, 0], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "option", "value", "expected"),
    [
        (table("nm,Reflectance", GLOSSY), "unit", "percent", GLOSSY / 100),
        (table("nm,black", 1.7), "unit", "percent", 0 * LEAF + 0.017),
        (table("nm,glossy", GLOSSY / 100), "unit", "fraction", GLOSSY / 100),
        (table("nm,R (0-1)", 100 * LEAF), "unit", "percent", LEAF),
        (rows(42, GRID, LEAF), "columns", 2, LEAF),
        (table("nm,leaf,dark,bark", 100 * LEAF, DARK, 50 * LEAF), "columns", ["leaf"], LEAF),
        (table("nm,a (%),b", 100 * LEAF, LEAF), "columns", "2-2", LEAF),
        (rows(GRID, DARK, WHITE, SAMPLE, 100 * LEAF), "columns", 4, LEAF),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_refusal_names_the_option_that_settles_it(tmp_path, text, option, value, expected):
    path = saved(tmp_path, text)
    with pytest.raises(InputError, match=f"--{option}"):
        read_spectra(path)
    np.testing.assert_allclose(read_spectra(path, **{option: value}).data, [[expected]], rtol=1e-6)


def test_a_workbook_s_per_cent_format_is_not_divided_again(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["nm", "Reflectance (%)"])
    for row in zip(GRID, LEAF, strict=True):
        book.active.append(row)
        book.active.cell(book.active.max_row, 2).number_format = "0.0%"
    book.save(tmp_path / "leaf.xlsx")
    np.testing.assert_allclose(read_spectra(tmp_path / "leaf.xlsx").data, [[LEAF]], rtol=1e-6)


def test_an_unknown_scale_is_kept_and_said(tmp_path):
    with pytest.warns(Caveat, match="scale is unknown"):
        spectra = read_spectra(saved(tmp_path, table("nm,leaf", 10_000 * LEAF)))
    assert spectra.metadata["scale"] == "relative"
    np.testing.assert_allclose(spectra.data, [[10_000 * LEAF]], rtol=1e-6)


def test_noise_in_the_ultraviolet_harms_nothing(tmp_path):
    grid = np.arange(180.0, 800.0, 2.0)
    values = np.where(grid < 220, np.random.default_rng(0).normal(0, 1000, len(grid)), 25)
    path = saved(tmp_path, rows(grid, values))
    with pytest.warns(Caveat, match="180-228 nm"):
        np.testing.assert_allclose(read_spectra(path).data, 0.25)
    np.testing.assert_allclose(load_illuminant(path).at(GRID), 25)


def test_a_smooth_range_is_not_noise(tmp_path):
    grid = np.arange(400.0, 1000.0, 3.0)
    values = 0.2 + 0.5 * np.cos((grid - 400) / 150)
    np.testing.assert_allclose(
        read_spectra(saved(tmp_path, rows(grid, values))).data, [[values]], atol=1e-6
    )


def across(*lines):
    return "".join(f"{name}," + rows(*values[:, None], separator=",") for name, values in lines)


OD = -np.log10(LEAF / 2)
CARY = "Baseline 100%T,,film,,leaf,\n" + "Wavelength (nm),{}," * 3
MIXED = {
    "columns": table("nm,%R,Absorbance", 100 * LEAF, OD),
    "Cary": table(CARY.format("%T", "Abs", "%T"), 99 + LEAF, GRID, OD, GRID, 100 * LEAF),
    "rows": across(("Mode,Tag", GRID), ("Absorbance,a", OD), ("Abs Reflectance,b", 100 * LEAF)),
    "long": "kind,nm,y\n"
    + forms.named_rows("Abs,{},{}\n", GRID, OD)
    + forms.named_rows("R,{},{}\n", GRID, LEAF),
}


@pytest.mark.parametrize("form", MIXED)
def test_absorbance_beside_other_spectra(tmp_path, run, form):
    path, output = saved(tmp_path, MIXED[form]), tmp_path / "linear.csv"
    with pytest.warns(Caveat, match=r"another quantity: .*--unit absorbance"):
        np.testing.assert_allclose(read_spectra(path).data, [[LEAF]], rtol=1e-6)
    run("convert", path, "-o", output, "--unit", "absorbance")
    np.testing.assert_allclose(read_spectra(output).data, [[LEAF / 2]], rtol=1e-6)


def test_what_only_looks_like_absorbance(tmp_path):
    plastics = read_spectra(saved(tmp_path, table("nm,A,ABS,PET", LEAF, LEAF, LEAF)))
    assert plastics.metadata["labels"] == ["A", "ABS", "PET"]
    path = saved(tmp_path, table("nm,A", LEAF))
    np.testing.assert_allclose(load_illuminant(path).power, LEAF)
    np.testing.assert_allclose(read_spectra(path, unit="fraction").data, [[LEAF]], rtol=1e-6)
    rows_named = read_spectra(
        saved(tmp_path, across(("nm", GRID), ("A", LEAF), ("OD green", LEAF)))
    )
    assert rows_named.metadata["labels"] == ["A", "OD green"]
    chosen = read_spectra(saved(tmp_path, table("nm,abs", LEAF)), unit="fraction", columns=1)
    np.testing.assert_allclose(chosen.data, [[LEAF]], rtol=1e-6)
    with pytest.warns(Caveat, match="not read as absorbance"):
        linear = read_spectra(saved(tmp_path, table("nm,Reflectance", LEAF)), unit="absorbance")
    np.testing.assert_allclose(linear.data, [[LEAF]], rtol=1e-6)
    with pytest.raises(InputError, match="derived quantity"):
        read_spectra(saved(tmp_path, table("nm,K/S", LEAF)), unit="absorbance")


def test_a_list_gives_one_spectrum_for_each_file_on_one_scale(tmp_path):
    levels = {"z.csv": 100 * LEAF, "black.csv": 0 * LEAF + 0.9, "a.csv": 50 * LEAF}
    files = [saved(tmp_path, table("nm,spot", values), name) for name, values in levels.items()]
    with pytest.warns(Caveat, match=r"black.csv .* per cent"):
        spectra = read_spectra([*files, files[0]])
    np.testing.assert_allclose(100 * spectra.data[:, 0], [*levels.values(), 100 * LEAF], 1e-6)
    assert spectra.metadata["labels"] == ["z", "black", "a", "z"]
    for other, cause in (
        (saved(tmp_path, rows(GRID, 0.9), "black.txt"), "looks like per cent, but .*black.txt"),
        (saved(tmp_path, rows(GRID, LEAF, LEAF), "two.txt"), "two.txt holds 2 spectra"),
    ):
        with pytest.raises(InputError, match=cause):
            read_spectra([*files, other])


def test_a_folder_is_scaled_as_one_and_names_what_it_passes_over(tmp_path):
    for name, values in (("s2", 100 * LEAF), ("s10", 50 * LEAF), ("more/black", 0 * LEAF + 0.9)):
        saved(tmp_path, table("nm,reflectance", values), f"{name}.csv")
    saved(tmp_path, forms.asd(GRID, LEAF), "s3.asd")
    saved(tmp_path, "Measured in May.\n", "notes.txt")
    saved(tmp_path, b"\xff\xd8\xff\xe0\1\2\3", "site.jpg")
    with pytest.warns(Caveat) as caught:
        spectra = read_spectra(tmp_path)
    assert spectra.metadata["labels"] == ["black", "s2", "s3", "s10"]
    np.testing.assert_allclose(spectra.data[:, 0], [0 * LEAF + 0.009, LEAF, LEAF, LEAF / 2], 1e-6)
    assert spectra.metadata["passed_over"] == ["notes.txt", "site.jpg"]
    assert "Passed over 2 of the files" in str(caught[0].message)
    assert [cube.shape[0] for cube in read_tables([tmp_path]).values()] == [3, 1]


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (table("nm,leaf", LEAF), "looks like per cent, but .*b.csv"),
        (forms.tm27(GRID, LEAF), "b.csv measures light"),
        (forms.sed(GRID + 1000, LEAF), "b.csv covers 1400-1700 nm"),
        (forms.sed(GRID, LEAF)[:-20], "b.csv is cut short"),
    ],
    ids=["scale", "quantity", "range", "damage"],
)
def test_a_folder_that_is_not_one_set_is_refused(tmp_path, other, cause):
    saved(tmp_path, table("nm,leaf", 100 * LEAF), "a.csv")
    saved(tmp_path, other, "b.csv")
    with pytest.raises(InputError, match=cause):
        read_spectra(tmp_path)


@pytest.mark.parametrize(
    "contents",
    [
        forms.uprtek(GRID, 50 * LEAF),
        forms.jaz(GRID, LEAF / 100),
        table("nm,%R", GLOSSY),
        table("nm,=oak,ash", 10_000 * LEAF, 20_000 * LEAF),
    ],
    ids=["lamp", "black", "glossy", "relative"],
)
def test_a_clean_table_reads_back_unchanged(tmp_path, contents):
    source, output = saved(tmp_path, contents), tmp_path / "clean.csv"
    written, read = convert_spectra(source, output), read_spectra(output)
    np.testing.assert_allclose(read.data, written.data, rtol=1e-6)
    for key in ("quantity", "scale"):
        assert read.metadata.get(key) == written.metadata.get(key)
    assert "caveats" not in read.metadata and ",=" not in output.read_text()
    with pytest.raises(InputError, match="destroy the input"):
        convert_spectra(tmp_path, output, overwrite=True)


def test_commands_take_a_folder_and_the_options(tmp_path, run):
    for number in range(1, 6):
        saved(tmp_path, rows(42, GRID, LEAF * number / 5), f"blacks/{number}.xyz")
    folder, options = tmp_path / "blacks", ("--columns", "2", "--unit", "percent")
    assert "--columns" in run("convert", folder, "-o", tmp_path / "all.csv", status=2).output
    assert "5 spectra" in run("convert", folder, "-o", tmp_path / "all.csv", *options).output
    np.testing.assert_allclose(read_spectra(tmp_path / "all.csv").data[4], [LEAF / 100], rtol=1e-6)
    assert "per cent, divided by 100" in run("info", folder, *options).output
