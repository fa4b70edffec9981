import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from cubes.cube_checks import SUFFIXES, assert_same, strips_of
from hypothesis import example, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from bandlift import Cube, InputError, open_cube, read_cube, write_cube
from bandlift.formats.cubes import cubes_in, is_cube, write_strips

TEXT = st.text(max_size=12) | st.just("}\nbands = 9\n{ ; <&> 100% + \\")
JSON = st.recursive(
    TEXT | st.integers() | st.floats(allow_nan=False) | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=4,
)
COUNTS = np.arange(12).reshape(3, 2, 2)
AWKWARD = dict.fromkeys(["description", "band_names", "geotiff"], "}\nbands = 9\n{ ; <&> 100% + \\")


@st.composite
def cubes(draw):
    shape = draw(arrays.array_shapes(min_dims=3, max_dims=3, max_side=5))
    dtype = np.dtype(
        draw(st.sampled_from(["f4", ">f4", "u1", "i1", "u2", ">i2", "i4", "u4", "i8"]))
    )
    wide = dtype.kind != "f" and dtype.itemsize > 2
    data = draw(arrays.arrays(dtype, shape, elements=st.integers(0, 2**24) if wide else None))
    steps = draw(st.lists(st.floats(0.01, 900), min_size=shape[2], max_size=shape[2]))
    std = draw(st.none() | arrays.arrays("f4", shape))
    flags = draw(st.none() | arrays.arrays("u1", shape[:2]))
    keys = st.sampled_from(["description", "map_info", "band_names", "fwhm", "geotiff"]) | TEXT
    return Cube(data, np.cumsum(steps), std, flags, draw(st.dictionaries(keys, JSON, max_size=3)))


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=8)
@given(cube=cubes(), streamed=st.booleans())
@example(cube=Cube(COUNTS.astype("i8"), [1.5, 900], None, None, AWKWARD), streamed=True)
@example(cube=Cube(COUNTS.astype("i1"), [1.5, 900], COUNTS / 4, COUNTS[..., 0]), streamed=False)
def test_any_cube_survives(tmp_path_factory, suffix, cube, streamed):
    path = tmp_path_factory.mktemp("trip") / f"résumé 1{suffix and '.5'}{suffix}"
    if streamed:
        write_strips(strips_of(cube, 2), path, rows=cube.shape[0])
    else:
        write_cube(cube, path)
    found = read_cube(path)
    assert_same(found, cube)
    assert found.data.dtype.kind == cube.data.dtype.kind
    assert found.data.dtype.isnative and found.data.flags.writeable
    assert is_cube(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_parts_equal_the_same_parts_of_the_array(tmp_path, cube, suffix, small_strips):
    write_strips(strips_of(cube, 3), tmp_path / f"a{suffix}", rows=7)
    s = np.s_
    with open_cube(tmp_path / f"a{suffix}") as reader:
        assert (reader.shape, reader.has_std) == (cube.shape, True)
        for index in (
            3,
            -1,
            s[1:6, 2:4],
            s[::-2, ::3, 1:],
            s[..., 2],
            s[4, 5, 1],
            s[5:2],
            s[[6, 0]],
        ):
            np.testing.assert_array_equal(reader[index], cube.data[index], strict=True)
        assert_same(reader.window(s[1:99], s[2:5]), cube.window(s[1:], s[2:5]))
        strips = [strip.data for strip in reader.strips(s[1:6])]
        np.testing.assert_array_equal(np.concatenate(strips), cube.data[1:6])
        with pytest.raises(IndexError):
            reader[7]
    with pytest.raises(ValueError, match="closed"):
        reader[0]


@pytest.mark.parametrize("suffix", [suffix for suffix in SUFFIXES if suffix != ".exr"])
@pytest.mark.parametrize("offset", [0, -3])
def test_16_bits_keep_their_promise_when_the_peak_comes_last(tmp_path, cube, suffix, offset):
    data = cube.data + np.float32(offset)
    data[-1, -1, -1] = 40
    cube = Cube(data, cube.wavelengths, cube.std, cube.flags)
    added = write_strips(strips_of(cube, 2), tmp_path / f"a{suffix}", rows=7, storage="uint16")
    write_cube(cube, tmp_path / f"b{suffix}", storage="uint16")
    found = read_cube(tmp_path / f"a{suffix}")
    assert_same(found, read_cube(tmp_path / f"b{suffix}"))
    np.testing.assert_array_equal(np.isnan(found.data), np.isnan(data))
    error = found.metadata["storage_error"]
    assert added == error
    assert error / 2 < np.nanmax(np.abs(found.data - data)) <= error < (40 - offset) / 120_000
    assert np.nanmax(np.abs(found.std - cube.std)) <= found.metadata["std_storage_error"] < 1e-6


def test_16_bits_leave_counts_and_black_exact(tmp_path):
    for data in (np.array([[[0, 65535]]]), np.array([[[-5, 7]]], "i2"), np.zeros((1, 1, 2), "f4")):
        write_cube(Cube(data, [500, 600]), tmp_path / "a.hdr", storage="uint16", overwrite=True)
        np.testing.assert_array_equal(read_cube(tmp_path / "a.hdr").data, data)
        assert (tmp_path / "a.img").stat().st_size == 4


@pytest.mark.parametrize("suffix", [s for s in SUFFIXES if s not in (".hdr", ".npy")])
def test_compression_is_smaller_and_lossless(tmp_path, suffix):
    cube = Cube(np.broadcast_to(np.float32([0.1, 0.7]), (200, 150, 2)), [500, 600])
    write_cube(cube, tmp_path / f"a{suffix}", storage="compressed")
    assert_same(read_cube(tmp_path / f"a{suffix}"), cube)
    assert sum(f.stat().st_size for f in tmp_path.rglob("*") if f.is_file()) < cube.data.nbytes / 4


def test_doubles_are_kept_on_request(tmp_path):
    cube = Cube([[[1 / 3, 1e300]]], [500, 600])
    write_cube(cube, tmp_path / "a.hdr", storage="float64")
    assert_same(read_cube(tmp_path / "a.hdr"), cube)


@pytest.mark.parametrize(
    ("name", "value", "storage", "cause"),
    [
        ("a.hdr", 1.0, "compressed", "compressed, which ENVI"),
        ("a.exr", 1.0, "uint16", "uint16, which OpenEXR"),
        ("a.hdr", 1.0, "half", "Choose from"),
        ("a.hdr", np.inf, "uint16", "infinite"),
        ("a.hdr", 1e300, "float32", "too large"),
        ("a.exr", 2**24 + 1, "float32", "exactly"),
        ("a.png", 1.0, "float32", "no cube format"),
    ],
)
def test_what_cannot_be_stored_is_refused(tmp_path, name, value, storage, cause):
    with pytest.raises(InputError, match=cause):
        write_cube(Cube([[[value]]], [500]), tmp_path / name, storage=storage)
    assert not list(tmp_path.iterdir())


def test_metadata_must_be_plain(tmp_path):
    write_cube(Cube([[[1]]], [500], metadata={"white": np.ones(2)}), tmp_path / "a.npz")
    assert read_cube(tmp_path / "a.npz").metadata == {"white": [1, 1]}
    with pytest.raises(InputError, match="metadata"):
        write_cube(Cube([[[1]]], [500], metadata={"thing": object()}), tmp_path / "b.npz")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_newer_format_is_refused(tmp_path, cube, suffix, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("bandlift.formats.cubes._stored.FORMAT_VERSION", 2)
        write_cube(cube, tmp_path / f"a{suffix}")
    with pytest.raises(InputError, match="Upgrade bandlift"):
        read_cube(tmp_path / f"a{suffix}")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("kept", [0, 0.4, 0.8])
def test_a_file_cut_short_is_named(tmp_path, suffix, kept):
    data = np.random.default_rng(0).random((60, 50, 3), np.float32)
    write_cube(Cube(data, [500, 550, 600], std=data), tmp_path / f"leaf{suffix}")
    victim = max(filter(lambda f: f.is_file(), tmp_path.rglob("*")), key=lambda f: f.stat().st_size)
    victim.write_bytes(victim.read_bytes()[: int(kept * victim.stat().st_size)])
    with pytest.raises(InputError, match="leaf"):
        read_cube(tmp_path / f"leaf{suffix}")


def test_a_folder_lists_each_cube_once(tmp_path, cube):
    names = ["f2.hdr", "f3.npy", "f4", "f10.zarr", "f11.tif"]
    for name in names:
        write_cube(cube, tmp_path / name)
    for other in ("f2.jpg", "notes.txt", "Thumbs.db", "._f2.hdr"):
        (tmp_path / other).write_bytes(b"other")
    assert [path.name for path in cubes_in(tmp_path)] == names
    assert not is_cube(tmp_path) and not is_cube(tmp_path / "f2.jpg")


@pytest.mark.parametrize("suffix", [".hdr", ".zarr", ".v73.mat", ".npy", ".tif"])
def test_streaming_holds_a_few_strips(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr("bandlift.formats.cubes._stored.STRIP_BYTES", 2**18)
    strip = Cube(np.ones((8, 256, 32), np.float32), np.arange(400, 432))
    write_cube(strip, tmp_path / f"imports{suffix}")
    tracemalloc.start()
    try:
        write_strips([strip] * 32, tmp_path / f"a{suffix}", rows=256)
        with open_cube(tmp_path / f"a{suffix}") as reader:
            total = sum(part.data.sum() for part in reader.strips())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert total == 32 * strip.data.size
    assert peak < 16 * strip.data.nbytes


def test_envi_imports_nothing_heavy(tmp_path):
    script = (
        "import sys, bandlift\n"
        "bandlift.write_cube(bandlift.Cube([[[1.]]], [500]), 'a.hdr')\n"
        "bandlift.read_cube('a.hdr')\n"
        "assert not {'scipy', 'numba', 'cv2', 'h5py', 'zarr', 'tifffile'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("name", ["cube.hdr", "scaled.npz", "cube.tif", "cube.mat"])
def test_cubes_of_format_1_still_open(name):
    cube = read_cube(Path(__file__).parent / "format_1" / name)
    values = np.arange(24).reshape(2, 3, 4) / 32
    np.testing.assert_allclose([cube.data, cube.std], [values, values / 8], atol=1e-5)
    assert cube.flags.tolist() == [[0, 1, 2], [4, 0, 0]]
    assert (cube.wavelengths[0], cube.metadata["quantity"]) == (450, "reflectance")


def test_print_options_do_not_round_wavelengths(tmp_path):
    write_cube(Cube(np.ones((1, 1, 1)), [1300 / 3]), tmp_path / "a.npz")
    with np.printoptions(legacy="1.13"):
        assert read_cube(tmp_path / "a.npz").wavelengths[0] == 1300 / 3
