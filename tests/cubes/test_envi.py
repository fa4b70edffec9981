import shutil

import numpy as np
import pytest
import spectral
import tifffile
from cubes.cube_checks import assert_same

from bandlift import Cube, InputError, open_cube, read_cube, write_cube
from bandlift.formats.cubes import is_cube

COUNTS = np.random.default_rng(1).permutation(126).reshape(6, 7, 3).astype("u2") + 1
GRID = [420, 530, 640]
FIELDS = {
    "description": "{a scan,\n of leaves}",
    "samples": 7,
    "lines": 6,
    "bands": 3,
    "header offset": 0,
    "data type": 12,
    "interleave": "bip",
    "byte order": 0,
    "wavelength": "{420, 530,\n 640}",
}


def text_of(**changes):
    fields = FIELDS | {key.replace("_", " "): value for key, value in changes.items()}
    return "ENVI\n" + "".join(f"{k} = {v}\n" for k, v in fields.items() if v is not None)


def pair(folder, text=None, body=COUNTS, names=("a.hdr", "a.img"), encoding="utf-8", **changes):
    (folder / names[0]).write_bytes((text or text_of(**changes)).encode(encoding))
    (folder / names[1]).write_bytes(body if isinstance(body, bytes) else body.tobytes())
    return folder / names[0]


@pytest.mark.parametrize("interleave", ["bsq", "bil", "bip"])
@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_files_of_an_independent_writer(tmp_path, interleave, dtype, small_strips):
    values, path = COUNTS.astype(dtype), str(tmp_path / "a.hdr")
    spectral.envi.save_image(path, values, interleave=interleave, byteorder="big")
    with open_cube(path, GRID) as reader:
        np.testing.assert_array_equal(reader[...], values, strict=True)
        np.testing.assert_array_equal(reader[1:5, 2:4], values[1:5, 2:4])


def test_wide_files_are_read_in_parts(tmp_path):
    values = np.arange(5 * 3000 * 3, dtype="f4").reshape(5, 3000, 3)
    for interleave in ("bsq", "bil", "bip"):
        spectral.envi.save_image(str(tmp_path / "a.hdr"), values, interleave=interleave, force=True)
        with open_cube(tmp_path / "a.hdr", GRID) as reader:
            np.testing.assert_array_equal(reader[2:4, 10:20], values[2:4, 10:20])


@pytest.mark.filterwarnings("ignore:Image data contains NaN")
def test_an_independent_reader_opens_ours(tmp_path, cube):
    write_cube(cube, tmp_path / "a.hdr")
    for name, expected in (
        ("a", cube.data),
        ("a.std", cube.std),
        ("a.flags", cube.flags[..., None]),
    ):
        image = spectral.open_image(str(tmp_path / f"{name}.hdr"))
        np.testing.assert_array_equal(image.open_memmap(), expected, strict=True)
    assert spectral.open_image(str(tmp_path / "a.hdr")).bands.centers == list(cube.wavelengths)
    write_cube(cube, tmp_path / "b.hdr", storage="uint16")
    scaled = np.asarray(spectral.open_image(str(tmp_path / "b.hdr")).load())
    np.testing.assert_allclose(scaled[3:], cube.data[3:], atol=1e-5)


@pytest.mark.parametrize(
    "names",
    [
        ("a.hdr", "a"),
        ("a.HDR", "a.DAT"),
        ("a.raw.hdr", "a.raw"),
        ("a.hdr", "a.float"),
        ("a 1.5.hdr", "a 1.5"),
    ],
)
def test_either_path_of_any_pair(tmp_path, names):
    pair(tmp_path, names=names)
    (tmp_path / "a.png").write_bytes(b"a preview")
    for name in names:
        np.testing.assert_array_equal(read_cube(tmp_path / name).data, COUNTS)


@pytest.mark.parametrize(
    "changes",
    [
        {"wavelength": "{0.42, 0.53, 0.64}"},
        {"wavelength": "{4.2e-1 5.3e-1 6.4e-1}", "wavelength_units": "µm"},
        {"wavelength": "{4200, 5300, 6400}", "wavelength_units": "Angstroms"},
        {
            "wavelength": str({1e7 / 420})[:-1] + f", {1e7 / 530}, {1e7 / 640}}}",
            "wavelength_units": "Wavenumber",
        },
        {"wavelength": "\n{420,\n; a comment\n530,640,\n}", "wavelength_units": "Unknown"},
        {"wavelength": None, "band_names": "{Band 1 (420 nm), Band 2 (0.53 Micrometers), 640.0}"},
        {"byte_order": None, "header_offset": None, "lines": "6 ; rows", "interleave": "BiP"},
        {"description": "{nested {braces},\nbands = 9\n}", "fwhm": "{}"},
        {
            "text": text_of().upper().replace("\n", "\r\n").replace(" = ", "\t="),
            "encoding": "utf-8-sig",
        },
        {"text": text_of().replace("\n", "\r"), "encoding": "utf-16"},
        {"wavelength": "{0.42, 0.53, 0.64}", "wavelength_units": "µm", "encoding": "latin-1"},
        {"header_offset": 5, "body": b"hello" + COUNTS.tobytes() + bytes(255)},
        {"wavelength": "{640, 420, 530}", "body": COUNTS[..., [2, 0, 1]]},
    ],
)
def test_headers_as_people_write_them(tmp_path, changes):
    cube = read_cube(pair(tmp_path, **changes))
    np.testing.assert_array_equal(cube.data, COUNTS, strict=True)
    np.testing.assert_allclose(cube.wavelengths, GRID)


def test_physical_values(tmp_path):
    path = pair(
        tmp_path,
        data_gain_values="{1, 2, 4}",
        data_offset_values="{0, -1, 5}",
        reflectance_scale_factor=100,
        data_ignore_value=17,
    )
    expected = np.where(COUNTS == 17, np.nan, (COUNTS * [1, 2, 4] + [0, -1, 5]) / 100)
    np.testing.assert_allclose(read_cube(path).data, expected, atol=1e-6)
    write_cube(read_cube(path), tmp_path / "b.hdr")
    np.testing.assert_allclose(read_cube(tmp_path / "b.hdr").data, expected, atol=1e-6)


def test_facts_about_bands_follow_their_bands(tmp_path):
    place = "UTM, 1, 1, 500, 900, 30, 30, 33, North"
    path = pair(
        tmp_path,
        wavelength="{0.64, 0.53, 0.42}",
        fwhm="{0.03, 0.02, 0.01}",
        bbl="{0, 1, 1}",
        band_names="{red, green, blue}",
        map_info=f"{{{place}}}",
    )
    cube = read_cube(path)
    assert (cube.metadata["fwhm"], cube.metadata["bad_bands"]) == ([10, 20, 30], [640])
    write_cube(cube, tmp_path / "b.hdr")
    header = spectral.envi.read_envi_header(str(tmp_path / "b.hdr"))
    assert (header["band names"], header["bbl"]) == (["blue", "green", "red"], ["1", "1", "0"])
    assert header["map info"] == place.split(", ")


def test_a_bad_band_may_repeat_a_good_one(tmp_path):
    cube = read_cube(pair(tmp_path, wavelength="{420, 420, 640}", bbl="{0, 1, 1}"))
    np.testing.assert_array_equal(cube.data, COUNTS[..., 1:])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"wavelength": None}, "records no wavelengths"),
        ({"wavelength": "{1, 2, 3}"}, "records no wavelengths"),
        ({"wavelength": "{420, 530}"}, "lists 2 wavelengths"),
        ({"wavelength": "{420, 420, 420}"}, "420 nm twice"),
        ({"wavelength": "{0, 0, 0}"}, "not positive"),
        ({"wavelength_units": "Micrometers"}, "unit seems wrong"),
        ({"wavelength_units": "furlongs"}, "not a known unit"),
    ],
)
def test_doubtful_wavelengths_are_asked_for(tmp_path, changes, cause):
    with pytest.raises(InputError, match=f"{cause}.*--wavelengths"):
        read_cube(pair(tmp_path, **changes))
    np.testing.assert_array_equal(read_cube(tmp_path / "a.hdr", GRID[::-1]).data, COUNTS[..., ::-1])


def test_given_wavelengths_never_relabel_recorded_ones(tmp_path):
    assert list(read_cube(pair(tmp_path), GRID).wavelengths) == GRID
    with pytest.raises(InputError, match="records its own"):
        read_cube(tmp_path / "a.hdr", [400, 500, 600])


def test_wrong_wavelengths_can_be_corrected(tmp_path, run):
    path = pair(tmp_path, band_names="{420 nm, 530 nm, 640 nm}", bbl="{0, 1, 1}")
    run("convert", path, "-o", tmp_path / "b.npz", "--wavelengths", "600,500,400", "--relabel")
    cube = read_cube(tmp_path / "b.npz")
    np.testing.assert_array_equal(cube.data, COUNTS[..., ::-1])
    assert list(cube.wavelengths) == [400, 500, 600]
    assert cube.metadata["bad_bands"] == [600] and "band_names" not in cube.metadata
    with pytest.raises(InputError, match="--wavelengths"):
        read_cube(path, relabel=True)


def test_overlapping_detectors_keep_every_band(tmp_path):
    cube = read_cube(pair(tmp_path, wavelength="{530, 420, 530}"))
    np.testing.assert_array_equal(cube.data, COUNTS[..., [1, 0, 2]])
    np.testing.assert_allclose(cube.wavelengths, [420, 530, 530.01])
    assert cube.metadata["repeated_wavelengths"] == [530]


def test_headers_from_loose_writers(tmp_path):
    text = "; by hand\n" + text_of(interleave='"bip"', wavelength_units="Nanometers (nm)")
    cube = read_cube(pair(tmp_path, text))
    np.testing.assert_array_equal(cube.data, COUNTS)
    assert list(cube.wavelengths) == GRID


def test_a_tiff_is_read_with_its_header_by_either_path(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", COUNTS)
    (tmp_path / "a.hdr").write_text(text_of(file_type="TIFF", reflectance_scale_factor=200))
    for name in ("a.hdr", "a.tif"):
        np.testing.assert_allclose(read_cube(tmp_path / name).data, COUNTS / 200, rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"lines": 10**7}, "252 bytes"),
        ({"lines": 5}, "describes only"),
        ({"data_type": 1}, "describes only"),
        ({"lines": 10**12}, "limit"),
        ({"bands": 10**5}, "limit"),
        ({"samples": 0}, "empty"),
        ({"samples": -7}, "whole number"),
        ({"samples": None}, "no 'samples'"),
        ({"data_type": 6}, "data type 6"),
        ({"interleave": None}, "interleave"),
        ({"byte_order": 2}, "byte order"),
        ({"reflectance_scale_factor": 0}, "scale factor"),
        ({"data_gain_values": "{1, 2}"}, "not 3"),
        ({"major_frame_offsets": "{4, 0}"}, "frame offsets"),
        ({"text": text_of() + "lines = 3"}, "twice"),
        ({"text": text_of()[:-4]}, "never closes"),
        ({"text": "#?RADIANCE\n"}, "not an ENVI header"),
        ({"names": ("a.hdr", "b.img")}, "no data file"),
    ],
)
def test_bad_headers_name_the_cause(tmp_path, changes, cause):
    with pytest.raises(InputError, match=cause):
        read_cube(pair(tmp_path, **changes))


def test_two_possible_data_files_are_not_guessed_between(tmp_path):
    pair(tmp_path, body=COUNTS * 2, names=("a.hdr", "a.dat"))
    with pytest.raises(InputError, match=r"a\.dat or a\.img"):
        read_cube(pair(tmp_path))
    np.testing.assert_array_equal(read_cube(tmp_path / "a.dat").data, COUNTS * 2)


def test_a_header_beside_a_tiff(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", COUNTS, photometric="minisblack", planarconfig="contig")
    (tmp_path / "a.hdr").write_text(text_of(file_type="TIFF"))
    cube = read_cube(tmp_path / "a.hdr")
    assert list(cube.wavelengths) == GRID and np.array_equal(cube.data, COUNTS)


def test_envi_imports_tiff_and_not_the_reverse():
    graph = pytest.importorskip("grimp").build_graph("bandlift", cache_dir=None)
    graph.remove_module("bandlift.viewer._page")  # which a cube imports only to show itself
    envi, images = (f"bandlift.formats.cubes._{name}" for name in ("envi", "images"))
    assert graph.chain_exists(envi, images) and not graph.chain_exists(images, envi)


def test_a_spectral_library(tmp_path):
    spectra = COUNTS[0].astype("f4")
    spectral.envi.SpectralLibrary(spectra, {"wavelength": GRID}).save(str(tmp_path / "a"))
    np.testing.assert_array_equal(read_cube(tmp_path / "a.sli").data, spectra[:, None])


def test_a_mutated_header_gives_the_right_values_or_a_refusal(tmp_path):
    random, text = np.random.default_rng(0), text_of()
    for at in range(len(text) + 1):
        put = "".join(random.choice(list("{}=;,\n\r -.e0179\0é"), random.integers(4)))
        assert_right_or_refused(pair(tmp_path, text[:at] + put + text[at + random.integers(13) :]))


def assert_right_or_refused(path):
    try:
        cube = read_cube(path, GRID)
    except InputError as error:
        assert "a.hdr" in str(error) or "a.img" in str(error)
        assert error.__cause__ is None, "a refusal of ours, not a crash in the parser"
    else:
        # A changed digit can make another true header, of the other byte order.
        assert any(np.array_equal(cube.data, values) for values in (COUNTS, COUNTS.byteswap()))


def test_text_cannot_add_a_field(tmp_path):
    text = "x}\nreflectance scale factor = 9\r\n; y = {"
    metadata = {"description": text, "map_info": text, "band_names": [text] * 3, text: text}
    cube = Cube(COUNTS, GRID, metadata=metadata)
    write_cube(cube, tmp_path / "a.hdr")
    write_cube(Cube(COUNTS, GRID), tmp_path / "b.hdr")
    ours, plain = (spectral.envi.read_envi_header(str(tmp_path / f"{n}.hdr")) for n in "ab")
    assert ours.keys() - plain.keys() == {"description", "map info", "band names"}
    assert len(ours["band names"]) == 3
    assert_same(read_cube(tmp_path / "a.hdr"), cube)


def test_companions_of_another_cube_are_never_loaded(tmp_path, cube):
    write_cube(cube, tmp_path / "a.hdr")
    write_cube(
        Cube(cube.data / 2, cube.wavelengths, cube.std, None, cube.metadata), tmp_path / "b.hdr"
    )
    for suffix in (".hdr", ".img"):
        shutil.copy(tmp_path / f"b{suffix}", tmp_path / f"a{suffix}")
    with pytest.raises(InputError, match=r"a\.std\.hdr .* belongs to another cube"):
        read_cube(tmp_path / "a.hdr")
    spectral.envi.save_image(str(tmp_path / "a.hdr"), cube.data, force=True)
    foreign = read_cube(tmp_path / "a.hdr", cube.wavelengths)
    assert foreign.std is None and foreign.flags is None


def test_companions_may_be_made_by_hand_or_left_behind(tmp_path, cube):
    pair(tmp_path, body=COUNTS * 2, names=("a.std.hdr", "a.std.img"))
    np.testing.assert_array_equal(read_cube(pair(tmp_path)).std, COUNTS * 2)
    write_cube(cube, tmp_path / "b.hdr")
    (tmp_path / "b.std.hdr").unlink()
    assert read_cube(tmp_path / "b.img").std is None


def test_a_photo_beside_a_broken_header_is_still_a_photo(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"a photo")
    assert is_cube(pair(tmp_path, samples=None)) and not is_cube(tmp_path / "a.jpg")


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1", "utf-16"])
def test_a_description_reads_the_same_in_any_encoding(tmp_path, encoding):
    path = pair(tmp_path, description="{slit 25 µm, 20 °C}", encoding=encoding)
    assert read_cube(path).metadata["description"] == "slit 25 µm, 20 °C"


def test_brackets_are_kept_in_text_and_dropped_around_names(tmp_path):
    cube = read_cube(pair(tmp_path, sensor_type="[lab]", band_names="['b', 'g',\n 'r']"))
    assert (cube.metadata["sensor_type"], cube.metadata["band_names"]) == ("[lab]", list("bgr"))
