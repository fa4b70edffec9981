"""Files that other programs write, and other programs reading ours."""

import io
import sys
import zipfile

import h5py
import numcodecs
import numpy as np
import OpenEXR
import pytest
import scipy.io
import tifffile
import xarray
import zarr
from PIL import Image

from bandlift import InputError, open_cube, read_cube, write_cube
from bandlift.formats.cubes import is_cube

VALUES = np.random.default_rng(2).random((8, 9, 6), np.float32)
PLANES = np.ascontiguousarray(VALUES.transpose(2, 0, 1))
GRID = [400, 450, 500, 550, 600, 650]
SCENE = np.random.default_rng(3).integers(1, 4096, (4, 5, 31)).astype(float)
VISIBLE = np.arange(400.0, 701.0, 10.0)


def assert_reads(path, values=VALUES, grid=GRID, **options):
    cube = read_cube(path, **options)
    np.testing.assert_allclose(cube.data, values, rtol=1e-6, atol=1e-7)
    np.testing.assert_array_equal(cube.wavelengths, grid)
    return cube


def save_73(path, **variables):
    with h5py.File(path, "w", userblock_size=512) as root:
        for name, value in variables.items():
            root[name] = np.atleast_2d(value).T
            root[name].attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def save_5(path, **variables):
    scipy.io.savemat(path, variables)


def test_independent_readers_open_ours(tmp_path, cube):
    def written(name, **options):
        write_cube(cube, tmp_path / name, **options)
        return tmp_path / name

    with np.load(written("a.npz")) as archive, h5py.File(written("a.v73.mat")) as root:
        for found in (
            archive,
            scipy.io.loadmat(written("a.mat")),
            {k: root[k][()].T for k in root},
        ):
            for name in ("data", "std", "flags"):
                np.testing.assert_array_equal(found[name], getattr(cube, name), strict=True)
            np.testing.assert_array_equal(found["wavelengths"].ravel(), cube.wavelengths)
    assert scipy.io.matlab.matfile_version(tmp_path / "a.v73.mat") == (2, 0)
    np.testing.assert_array_equal(np.load(written("a.npy")), cube.data)
    np.testing.assert_array_equal(tifffile.imread(written("a.tif")), cube.data)
    with Image.open(written("a.ome.tif")) as pages:
        pages.seek(2)
        np.testing.assert_array_equal(pages, cube.data[..., 2])
    with Image.open(written("a") / "band_550.25nm.tif") as band:
        np.testing.assert_array_equal(band, cube.data[..., 2])
    channels = OpenEXR.File(str(written("a.exr")), separate_channels=True).channels()
    np.testing.assert_array_equal(channels["T.550,250000nm"].pixels, cube.data[..., 2])
    assert {"R", "G", "B"} < channels.keys()
    for storage in ("float32", "uint16-compressed"):
        dataset = xarray.open_zarr(
            written(f"{storage}.zarr", storage=storage), consolidated=False, chunks=None
        )
        np.testing.assert_allclose(dataset["data"].sel(wavelength=500), cube.band(500), atol=1e-5)


def test_a_large_matlab_file_is_version_73(tmp_path, cube, monkeypatch):
    monkeypatch.setattr("bandlift.formats.cubes._arrays.LARGEST_VERSION_5", 100)
    write_cube(cube, tmp_path / "a.mat")
    assert h5py.is_hdf5(tmp_path / "a.mat")


@pytest.mark.parametrize("save", [save_5, save_73, np.savez])
def test_named_arrays(tmp_path, save):
    path = tmp_path / ("a.npz" if save is np.savez else "a.mat")
    save(path, scan=VALUES, rgb=VALUES[..., :3], Wavelength=np.float32(GRID) / 1000, gain=2.0)
    assert_reads(path)
    save(path, scan=PLANES, wl=GRID)
    assert_reads(path)
    save(path, clean=VALUES, noisy=VALUES * 2, bands=6)
    with pytest.raises(InputError, match=r"'clean' \(8, 9, 6\), 'noisy' \(8, 9, 6\)"):
        read_cube(path, GRID)
    assert is_cube(path)
    assert_reads(path, VALUES * 2, wavelengths=GRID, variable="noisy")
    with pytest.raises(InputError, match="called 'other'"):
        read_cube(path, variable="other")
    save(path, scan=VALUES * 1j, wl=GRID)
    with pytest.raises(InputError, match="complex"):
        read_cube(path)
    save(path, curves=VALUES[0], wl=GRID)
    assert not is_cube(path)


def test_a_matlab_struct_and_plain_hdf5(tmp_path):
    save_5(tmp_path / "a.mat", scan={"cube": VALUES, "wave": GRID, "name": "leaf"})
    assert_reads(tmp_path / "a.mat")
    for values in (VALUES, VALUES.T):
        with h5py.File(tmp_path / "b.mat", "w") as root:
            root["cube"], root["bands"] = values, GRID
        assert_reads(tmp_path / "b.mat")


def test_harvard(tmp_path):
    labels = np.ones((4, 5), "u1")
    labels[1, 2] = 0
    save_5(tmp_path / "img1.mat", ref=SCENE, lbl=labels)
    masked = np.where(labels[..., None], SCENE, np.nan)
    assert (
        assert_reads(tmp_path / "img1.mat", masked, VISIBLE + 20).metadata["quantity"] == "radiance"
    )
    np.savetxt(tmp_path / "calib.txt", VISIBLE[None] / 500)
    assert_reads(tmp_path / "img1.mat", masked / (VISIBLE / 500), VISIBLE + 20)


def test_icvl_and_arad(tmp_path):
    save_73(tmp_path / "icvl.mat", rad=SCENE, bands=VISIBLE, rgb=SCENE[..., :3])
    assert assert_reads(tmp_path / "icvl.mat", SCENE, VISIBLE).metadata == {"quantity": "radiance"}
    save_73(tmp_path / "arad.mat", cube=SCENE / 4095, bands=VISIBLE, norm_factor=4095.0)
    assert (
        assert_reads(tmp_path / "arad.mat", SCENE / 4095, VISIBLE).metadata["norm_factor"] == 4095
    )


def test_kaist_and_emissive_exr(tmp_path):
    def save(**channels):
        OpenEXR.File({"type": OpenEXR.scanlineimage}, channels).write(str(tmp_path / "a.exr"))
        return tmp_path / "a.exr"

    preview = dict(zip("RGB", PLANES, strict=False))
    assert not is_cube(save(**preview))
    halves = {f"w{nm}nm": plane.astype("f2") for nm, plane in zip(GRID, PLANES, strict=True)}
    assert_reads(save(**preview, **halves), VALUES.astype("f2"))
    light = {"S0.950,5nm": PLANES[0], "S0.1000nm": PLANES[1], "S1.1000nm": PLANES[2]}
    cube = assert_reads(save(**light), VALUES[..., :2], [950.5, 1000])
    assert cube.metadata == {"quantity": "radiance"}
    with pytest.raises(InputError, match=r"layers: 'S0' .*, 'T'"):
        read_cube(save(**light, **{"T.500nm": PLANES[3]}))
    assert_reads(tmp_path / "a.exr", VALUES[..., 3:4], [500], variable="T")


@pytest.mark.parametrize(
    ("array", "options"),
    [
        (VALUES, {}),
        (PLANES, {}),
        (PLANES, {"metadata": None, "byteorder": ">"}),
        (PLANES, {"planarconfig": "separate", "compression": "lzw"}),
        (VALUES, {"planarconfig": "contig", "tile": (16, 16), "metadata": None}),
    ],
)
def test_tiff_layouts(tmp_path, array, options):
    tifffile.imwrite(tmp_path / "a.tif", array, photometric="minisblack", **options)
    assert_reads(tmp_path / "a.tif", wavelengths=GRID)


def test_tiff_wavelengths(tmp_path):
    path, names = tmp_path / "a.tif", [f"{nm} nm" for nm in GRID]
    microns = {
        "EmissionWavelength": [nm / 1000 for nm in GRID],
        "EmissionWavelengthUnit": ["µm"] * 6,
    }
    for options in (
        {"metadata": {"wavelengths": GRID}},
        {"imagej": True, "metadata": {"Labels": names}},
        {"ome": True, "metadata": {"axes": "CYX", "Channel": {"Name": names}}},
        {"ome": True, "metadata": {"axes": "CYX", "Channel": microns}},
    ):
        tifffile.imwrite(path, PLANES, **options)
        assert_reads(path)
    with tifffile.TiffWriter(path) as tiff:
        for name, plane in zip(names, PLANES, strict=True):
            tiff.write(plane, description=name)
    assert_reads(path)


def test_tiffs_that_are_not_cubes(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", VALUES[..., :3], photometric="rgb")
    assert not is_cube(tmp_path / "a.tif")
    tifffile.imwrite(tmp_path / "b.ome.tif", [PLANES, 2 * PLANES], metadata={"axes": "ZCYX"})
    with pytest.raises(InputError, match=r"z \(2\), channel \(6\)"):
        read_cube(tmp_path / "b.ome.tif", GRID)
    assert_reads(tmp_path / "b.ome.tif", 2 * VALUES, wavelengths=GRID, select={"z": 1})


def test_imagejs_colour_table_only_displays_its_bands(tmp_path):
    counts, table = np.uint8(255 * PLANES), np.tile(np.arange(256, dtype="u2") << 8, (3, 1))
    tifffile.imwrite(tmp_path / "a.tif", counts, imagej=True, colormap=table)
    assert_reads(tmp_path / "a.tif", counts.transpose(1, 2, 0), wavelengths=GRID)


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_from_xarray(tmp_path, version):
    values = np.round(VALUES, 3)
    values[0, 0] = np.nan
    coordinate = ("wavelength", np.divide(GRID, 1000), {"units": "um"})
    dataset = xarray.Dataset(
        {"r": (("wavelength", "x", "y"), values.T)}, {"wavelength": coordinate}
    )
    for encoding in ({"dtype": "i2", "scale_factor": 1e-3, "_FillValue": -1}, {"_FillValue": -9.0}):
        options = {"zarr_format": version, "consolidated": False, "encoding": {"r": encoding}}
        dataset.to_zarr(tmp_path / "a.zarr", mode="w", **options)
        assert_reads(tmp_path / "a.zarr", values)


def test_a_lone_zarr_array_and_a_lost_chunk(tmp_path, cube):
    zarr.create_array(tmp_path / "a.zarr", data=VALUES, attributes={"wavelengths": GRID})
    assert_reads(tmp_path / "a.zarr")
    write_cube(cube, tmp_path / "b.zarr")
    (tmp_path / "b.zarr/data/c/0/0/0").unlink()
    with pytest.raises(InputError, match="lacks some chunks"):
        read_cube(tmp_path / "b.zarr")


def test_npy_in_any_order_and_over_an_old_cube(tmp_path, cube, small_strips):
    for array in (VALUES, np.asfortranarray(VALUES), PLANES.astype(">f8")):
        np.save(tmp_path / "a.npy", array)
        assert_reads(tmp_path / "a.npy", wavelengths=GRID)
    write_cube(cube, tmp_path / "b.npy")
    np.save(tmp_path / "b.npy", cube.data + 1)
    assert read_cube(tmp_path / "b.npy", cube.wavelengths).std is None


def test_nothing_is_unpickled(tmp_path):
    objects = VALUES.astype(object)
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "a.npz", data=objects)
    zarr.create_array(tmp_path / "a.zarr", data=VALUES, zarr_format=2, filters=[numcodecs.Pickle()])
    for name, cause in (("a.npy", "pickled"), ("a.npz", "no numbers"), ("a.zarr", "pickled")):
        with pytest.raises(InputError, match=cause):
            read_cube(tmp_path / name, GRID)


def test_claims_are_refused_before_allocation(tmp_path):
    header = io.BytesIO()
    claim = {"descr": "<f4", "fortran_order": False, "shape": (30_000, 30_000, 6)}
    np.lib.format.write_array_header_1_0(header, claim)
    (tmp_path / "a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("data.npy", header.getvalue())
    tifffile.imwrite(tmp_path / "a.tif", PLANES, metadata=None, planarconfig="separate")
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        tiff.pages.first.tags["ImageWidth"].overwrite(10**7)
    for name in ("a.npy", "a.npz", "a.tif"):
        with pytest.raises(InputError, match="bytes, but its header"):
            open_cube(tmp_path / name, GRID)


@pytest.mark.skipif(sys.platform == "win32", reason="the size of memory comes from sysconf")
def test_a_cube_larger_than_memory_opens_but_is_not_read_whole(tmp_path):
    shape, grid = (30_000, 30_000, 2000), range(400, 2400)
    zarr.create_array(
        tmp_path / "a.zarr", shape=shape, chunks=(8, 8, 2000), dtype="f4", fill_value=1
    )
    with open_cube(tmp_path / "a.zarr", grid) as reader:
        assert reader[29_999, 5].sum() == 2000
    with pytest.raises(InputError, match="does not fit in memory"):
        read_cube(tmp_path / "a.zarr", grid)


def test_a_missing_library_names_its_extra(tmp_path, cube, monkeypatch):
    write_cube(cube, tmp_path / "a.zarr")
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(InputError, match=r'pip install "\.\[zarr\]"'):
        read_cube(tmp_path / "a.zarr")
    assert is_cube(tmp_path / "a.zarr")
