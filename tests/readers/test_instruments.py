"""Every instrument's form reads back what was written, and damage gives a message."""

import json
import struct
import tracemalloc

import instrument_files as forms
import numpy as np
import pytest
from instrument_files import LAMPS, SURFACES, rows, saved
from spectral.io import envi

from bandlift import Caveat, Cube, InputError, load_illuminant, read_spectra, write_cube
from bandlift.formats._spectra import is_table

GRID = np.arange(400.0, 701.0, 20.0)
LEAF = (0.1 + 0.5 * np.exp(-(((GRID - 550) / 60) ** 2))).round(4)


def by_name(write):
    return write.__name__


@pytest.mark.parametrize("write", SURFACES + LAMPS, ids=by_name)
def test_random_spectra_read_back(tmp_path, write):
    random = np.random.default_rng(0)
    for ending in ("\n", "\r\n", "\n", "\r\n"):
        steps = np.arange(random.integers(12, 40))
        grid = float(random.integers(350, 420)) + random.choice([1, 2, 5, 10]) * steps
        values = random.uniform(0.01, random.uniform(0.2, 1), len(grid)).round(4)
        contents = write(grid, values)
        path = saved(
            tmp_path, contents.replace("\n", ending) if type(contents) is str else contents
        )
        assert is_table(path)
        spectra = read_spectra(path)
        np.testing.assert_allclose(spectra.wavelengths, grid)
        np.testing.assert_allclose(spectra.data, [[values]], atol=1e-5)
        assert (spectra.metadata.get("quantity") == "radiance") == (write in LAMPS)
        if write in LAMPS:
            np.testing.assert_allclose(load_illuminant(path).power, values, atol=1e-5)


@pytest.mark.parametrize(
    "write", [forms.jaz, forms.ocean_view, forms.avantes, forms.svc, forms.ecostress], ids=by_name
)
def test_a_black_in_declared_per_cent_stays_black(tmp_path, write):
    spectra = read_spectra(saved(tmp_path, write(GRID, LEAF / 100)))
    np.testing.assert_allclose(spectra.data, [[LEAF / 100]], atol=1e-7)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("write", SURFACES + LAMPS, ids=by_name)
def test_damaged_copies_give_a_result_or_a_message(tmp_path, write):
    sound = saved(tmp_path, write(GRID, LEAF)).read_bytes()
    random, refused = np.random.default_rng(1), 0
    tracemalloc.start()
    try:
        for attempt in range(16):
            damaged = bytearray(sound[: random.integers(len(sound))] if attempt % 4 == 0 else sound)
            for at in random.integers(len(damaged), size=random.integers(6)) if damaged else ():
                damaged[at] = random.choice(list(b"\0\xff\x7f9e-<\n"))
            try:
                assert read_spectra(saved(tmp_path, bytes(damaged))).shape[2] > 1
            except InputError as error:
                refused += 1
                assert "reading.xyz" in str(error)
        assert refused and tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("write", [forms.cxf, forms.tm27], ids=by_name)
def test_xml_entities_are_refused(tmp_path, write):
    body = write(GRID, LEAF).removeprefix('<?xml version="1.0"?>').replace("0.1", "&a;", 1)
    with pytest.raises(InputError, match="DOCTYPE"):
        read_spectra(saved(tmp_path, f'<!DOCTYPE x [<!ENTITY a "0.1">]>{body}'))


def test_compressed_jcamp(tmp_path):
    data = "##XYDATA= (X++(Y..Y))\n400A0KU\n460A6%jT\n520A4b\n"
    text = forms.jcamp_block("leaf", "REFLECTANCE %", GRID[:8], data)
    expected = np.array([10, 12, 14, 16, 16, 15, 14, -2]) / 100
    np.testing.assert_allclose(read_spectra(saved(tmp_path, text)).data, [[expected]], rtol=1e-6)
    closed = text.replace("A4b\n", "A4j6\n540@\n")  # Some programs end with a check of zero.
    np.testing.assert_allclose(read_spectra(saved(tmp_path, closed)).data, [[expected]], rtol=1e-6)
    with pytest.raises(InputError, match="more than 8 points"):
        read_spectra(saved(tmp_path, text.replace("KU", "Ks99999999999")))


def test_ocean_optics_modes(tmp_path):
    with pytest.raises(InputError, match="--unit"):  # a black, an absorbance or an irradiance
        read_spectra(saved(tmp_path, forms.spectra_suite(GRID, LEAF / 100)))
    with pytest.warns(Caveat, match="counts"):
        load_illuminant(saved(tmp_path, forms.ocean_view(GRID, 300 * LEAF, "Spectrum_1")))
    with pytest.warns(Caveat, match="15 of the 16 rows"):
        read_spectra(saved(tmp_path, forms.ocean_view(GRID, LEAF).rsplit("700", 1)[0]))


def asd_with(offset, patch, contents=None):
    contents = bytearray(contents or forms.asd(GRID, LEAF))
    contents[offset : offset + len(patch)] = patch
    return bytes(contents)


def test_modes_that_are_not_reflectance(tmp_path):
    with pytest.raises(InputError, match="irradiance"):
        read_spectra(saved(tmp_path, forms.avasoft_8(GRID, LEAF, mode=4)))
    sky = forms.asd_text(GRID, LEAF).replace("Data is compared", "Data is not compared")
    assert read_spectra(saved(tmp_path, sky)).metadata["quantity"] == "radiance"
    with pytest.raises(InputError, match=r"Shimadzu.*Export"):
        read_spectra(saved(tmp_path, b"\xd0\xcf\x11\xe0" + bytes(99)))


@pytest.mark.parametrize(
    "contents",
    [
        forms.svc(GRID, LEAF).replace("data=", "error= 0, 2\ndata="),
        forms.proc_spec(GRID, LEAF, saturated="true"),
        asd_with(422, b"\1"),
    ],
    ids=["SVC", "ProcSpec", "ASD"],
)
def test_a_saturation_flag_is_passed_on(tmp_path, contents):
    with pytest.warns(Caveat, match="saturated"):
        read_spectra(saved(tmp_path, contents))


OD = -np.log10(LEAF)
ABSORBANCES = {
    "heading": "nm,Abs\n" + rows(GRID, OD, separator=","),
    "log": "nm\tlog(1/R)\n" + rows(GRID, OD),
    "filter": "nm\tOD\n" + rows(GRID, OD),
    "title": "Absorbance of a leaf\nnm\tleaf\n" + rows(GRID, OD),
    "PerkinElmer CSV": "nm,A\n" + rows(GRID, OD, separator=","),
    "PerkinElmer ASC": "PE UV\n#GR\nnm\nA\n1.0\n#DATA\n" + rows(GRID, OD),
    "JSON": json.dumps({"technique": "Absorbance", "nm": list(GRID), "y": list(OD)}),
    "OceanView": forms.ocean_view(GRID, OD / 100, "Absorbance_1"),
    "JCAMP-DX": forms.jcamp(GRID, OD / 100).replace("REFLECTANCE %", "ABSORBANCE"),
    "ECOSTRESS": forms.ecostress(GRID, OD / 100).replace("Reflectance (percent)", "Absorbance"),
    "Wasatch": forms.wasatch(GRID, OD / 100).replace("Transmission", "Absorbance"),
    "ASD 1": asd_with(0, b"ASD", forms.asd(GRID, OD / (20_000 + GRID), kind=8)),
}


@pytest.mark.parametrize("form", ABSORBANCES)
def test_absorbance_is_converted_only_on_request(tmp_path, form):
    path = saved(tmp_path, ABSORBANCES[form])
    with pytest.raises(InputError, match="--unit absorbance"):
        read_spectra(path)
    spectra = read_spectra(path, unit="absorbance")
    np.testing.assert_allclose(spectra.data, [[LEAF]], rtol=1e-5)
    assert spectra.metadata["measured"] == "absorbance"


@pytest.mark.parametrize("unit", [None, "absorbance"])
def test_absorbance_saved_with_its_counts_is_converted_once(tmp_path, unit):
    for contents in (
        forms.jaz(GRID, LEAF, absorbance=True),
        forms.proc_spec(GRID, LEAF, "Absorbance"),
        forms.avasoft_8(GRID, LEAF, mode=2),
        forms.asd(GRID, LEAF, kind=8),
    ):
        spectra = read_spectra(saved(tmp_path, contents, "a.ABS8"), unit=unit)
        np.testing.assert_allclose(spectra.data, [[LEAF]], rtol=1e-5)


def test_a_reflectance_is_no_lamp_but_its_reference_is(tmp_path):
    path = saved(tmp_path, forms.sed(GRID, LEAF))
    with pytest.raises(InputError, match="holds reflectance"):
        load_illuminant(path)
    reference = read_spectra(path, columns="Rad. (Ref.)")
    assert reference.metadata["quantity"] == "radiance"
    np.testing.assert_allclose(reference.data, 0.2)


def test_usgs_wavelengths_are_a_folder_up(tmp_path):
    path = saved(
        tmp_path, " lib Record=7: Oak  ASDFRa AREF\n" + rows(np.r_[-1.23e34, LEAF[1:]]), "V/a"
    )
    with pytest.raises(InputError, match="Wavelengths file"):
        read_spectra(path)
    for name, grid in (("ASD", GRID), ("BECK", GRID[2:])):
        text = f" lib Record=1: Wavelengths {name}\n" + rows(grid / 1000)
        saved(tmp_path, text, f"lib_Wavelengths_{name}.txt")
    spectra = read_spectra(tmp_path)
    np.testing.assert_allclose(spectra.wavelengths, GRID[1:])
    np.testing.assert_allclose(spectra.data, [[LEAF[1:]]], rtol=1e-6)
    assert spectra.metadata["labels"] == ["Oak ASDFRa AREF"]


def test_envi_library(tmp_path):
    header = {"wavelength": GRID / 1000, "wavelength units": "Micrometers"}
    header |= {"spectra names": ["oak", "ash"], "reflectance scale factor": 10_000}
    envi.SpectralLibrary(np.array([LEAF, LEAF / 2]) * 10_000, header).save(str(tmp_path / "trees"))
    for path in (tmp_path / "trees.sli", tmp_path / "trees.hdr", tmp_path):
        spectra = read_spectra(path)
        np.testing.assert_allclose(spectra.data[:, 0], [LEAF, LEAF / 2], rtol=1e-6)
        assert spectra.metadata["labels"] == ["oak", "ash"]


def test_envi_library_of_absorbance(tmp_path):
    header = {"wavelength": GRID, "z plot titles": ["Wavelength", "Absorbance"]}
    envi.SpectralLibrary(OD[None], header).save(str(tmp_path / "dye"))
    with pytest.raises(InputError, match="--unit absorbance"):
        read_spectra(tmp_path / "dye.sli")
    dye = read_spectra(tmp_path / "dye.sli", unit="absorbance")
    np.testing.assert_allclose(dye.data, [[LEAF]], rtol=1e-6)


def test_cgats_keeps_names_places_and_blank_patches(tmp_path):
    text = forms.cgats(GRID, LEAF).replace("\nEND_DATA\n", "\n1E3 blank\nEND_DATA\n")
    chart = read_spectra(saved(tmp_path, text))
    assert chart.metadata["labels"] == ["dark skin", "blank"]
    assert chart.metadata["fields"]["SAMPLE_ID"] == ["1", "1E3"]
    assert chart.metadata["keywords"] == {"LGOROWLENGTH": "6"}
    np.testing.assert_allclose(chart.data[:, 0], [LEAF, LEAF * np.nan], rtol=1e-6)


def test_cxf_reads_one_measurement_condition(tmp_path):
    objects = '<cc:Object ObjectType="Target" Name="A1"/>' + "".join(
        forms.cxf_object("A1", values, name, f"{name}_Measurement")
        for name, values in (("M0", LEAF), ("M2", LEAF / 2))
    )
    with pytest.warns(Caveat, match="1 spectra under M2"):
        chart = read_spectra(saved(tmp_path, forms.cxf_document(GRID, objects)))
    np.testing.assert_allclose(chart.data, [[LEAF]], rtol=1e-6)
    assert chart.metadata["fields"]["ROW"] == ["2"]


def test_info_shows_what_was_understood(tmp_path, run):
    path, plot = saved(tmp_path, forms.svc(GRID, LEAF)), tmp_path / "leaf.png"
    facts = json.loads(run("info", path, "--json", "--plot", plot).stdout)
    assert (facts["instrument"], facts["quantity"], facts["curves"]) == ("SVC", "reflectance", 1)
    assert facts["scale"] == "per cent, divided by 100"
    assert facts["left_out"] == ["4 rows where detectors overlap", "reference", "target"]
    assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.tif", "a.hdr", "a.img", "a.mat"])
@pytest.mark.parametrize("level", [0, 60])  # NUL throughout, and the float that starts AvaSoft 6
def test_a_cube_is_not_taken_for_an_instrument_s_file(tmp_path, name, level):
    write_cube(Cube(np.full((9, 9, len(GRID)), float(level)), GRID), tmp_path / name)
    assert not is_table(tmp_path / name)


def test_asd_bands_that_another_detector_calibrated_are_left_out(tmp_path):
    contents = bytearray(forms.asd_radiance(GRID, LEAF))
    contents[436:452] = struct.pack("<HH4xff", 1, 1, 600, 0)
    fibre = np.frombuffer(contents, "<f8", len(GRID), len(contents) - 8 * len(GRID))
    fibre[GRID > 640] *= 2
    spectra = read_spectra(saved(tmp_path, bytes(contents)))
    assert sorted(set(GRID) - set(spectra.wavelengths)) == [620, 640]


@pytest.mark.parametrize(
    ("codes", "named"),
    [("6, 0", "(reference scan: SWIR1, SWIR2)"), ("0, 1", "(target scan: VIS)"), ("0, 0", None)],
)
def test_svc_says_which_detectors_saturated(tmp_path, codes, named):
    text = forms.svc(GRID, LEAF).replace("data=", f"error= {codes}\ndata=")
    caveats = read_spectra(saved(tmp_path, text)).metadata.get("caveats", [])
    assert [caveat.endswith(f"{named}.") for caveat in caveats] == [True] * bool(named)
