"""Capture folders, dark and white references, HDF5 and netCDF."""

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
import xarray
from cubes.cube_checks import assert_same

import bandlift
from bandlift import Caveat, Cube, InputError, open_cube, read_cube, write_cube
from bandlift.formats.cubes import cube_files, cubes_in

GRID = np.arange(400.0, 701, 50)
RNG = np.random.default_rng(0)
REFLECTANCE = RNG.uniform(0.1, 0.9, (6, 8, 7)).astype("f4")
DARK = RNG.integers(90, 110, (1, 8, 7))
WHITE = RNG.integers(2000, 3000, (1, 8, 7))


def save_counts(path, counts, grid=GRID, fields=""):
    rows, columns, bands = counts.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".raw").write_bytes(np.rint(counts).astype("<u2").swapaxes(1, 2).tobytes())
    path.with_suffix(".hdr").write_text(
        f"ENVI\nsamples = {columns}\nlines = {rows}\nbands = {bands}\ndata type = 12\n"
        f"interleave = bil\nwavelength = {{{', '.join(map(str, grid))}}}\n{fields}"
    )


@pytest.fixture
def capture(tmp_path):
    folder = tmp_path / "leaf/capture"
    save_counts(folder / "leaf", DARK + WHITE * REFLECTANCE, fields="tint = 10")
    save_counts(folder / "DARKREF_leaf", DARK + np.array([-5, 5, 0])[:, None, None])
    save_counts(folder / "WHITEREF_leaf", DARK + WHITE, fields="tint = 10")
    return folder


def assert_reflectance(cube):
    np.testing.assert_allclose(cube.data, REFLECTANCE, atol=6e-4)
    np.testing.assert_array_equal(cube.wavelengths, GRID)
    assert cube.metadata["quantity"] == "reflectance"


def test_a_capture_folder_is_one_calibrated_cube(capture, small_strips, run):
    for path in (capture, capture.parent):
        assert_reflectance(read_cube(path))
    with open_cube(capture) as reader:
        np.testing.assert_allclose(reader[2:5, 3:6], REFLECTANCE[2:5, 3:6], atol=6e-4)
    assert cubes_in(capture.parents[1]) == [capture.parent]
    assert len(bandlift.train(capture.parents[1], "linear").provenance["sources"]) == 1
    assert "capture folder" in run("info", capture).stdout
    run("convert", capture, "-o", capture / "DARKREF_leaf.hdr", "--overwrite", status=2)
    with pytest.warns(Caveat, match="raw counts"):
        assert read_cube(capture / "leaf.hdr").data.dtype == np.uint16


def test_a_white_with_its_own_exposure_and_dark(capture):
    save_counts(capture / "WHITEREF_leaf", 50 + WHITE / 2, fields="tint = 5")
    save_counts(capture / "WHITEDARKREF_leaf", 50 + 0 * WHITE)
    np.testing.assert_allclose(read_cube(capture).data, REFLECTANCE, atol=1e-3)


def test_each_detector_of_a_fenix_has_its_own_exposure(capture):
    fields = "vimg1 = {1, 3}\nvimg2 = {4, 7}\ntint1 = %g\ntint2 = %g"
    save_counts(capture / "leaf", DARK + WHITE * REFLECTANCE, fields=fields % (20, 6))
    white = DARK + WHITE / np.repeat([2, 3], [3, 4])
    save_counts(capture / "WHITEREF_leaf", white, fields=fields % (10, 2))
    np.testing.assert_allclose(read_cube(capture).data, REFLECTANCE, atol=1e-3)
    save_counts(capture / "leaf", DARK + WHITE * REFLECTANCE, fields="tint1 = 20\ntint2 = 6")
    with pytest.raises(InputError, match="which bands each has"):
        read_cube(capture)


def test_a_grey_reference(capture, tmp_path, run):
    save_counts(capture / "WHITEREF_leaf", DARK + WHITE / 2)
    run("convert", capture, "--white-reflectance", 0.5, "-o", tmp_path / "a.npz")
    assert_reflectance(read_cube(tmp_path / "a.npz"))
    for path, share, cause in ((capture, 50, "fraction"), (tmp_path / "a.npz", 0.5, "Give one")):
        with pytest.raises(InputError, match=cause):
            read_cube(path, white_reflectance=share)


def test_one_of_several_scans_is_chosen_with_its_own_references(capture):
    save_counts(capture / "bark", DARK + WHITE * REFLECTANCE)
    save_counts(capture / "WHITEREF_bark", DARK + 2 * WHITE)
    with pytest.raises(InputError, match=r"scans: 'bark' .*, 'leaf'"):
        read_cube(capture)
    np.testing.assert_allclose(read_cube(capture, variable="bark").data, REFLECTANCE / 2, atol=1e-3)


def test_convert_takes_references_in_any_format_and_order(tmp_path, run):
    flat = WHITE * RNG.uniform(0.8, 1, (6, 8, 1))  # as for a snapshot camera
    save_counts(tmp_path / "scan", (DARK + flat * REFLECTANCE)[..., ::-1], GRID[::-1])
    np.save(tmp_path / "dark.npy", DARK[..., ::-1])
    write_cube(Cube(DARK + flat, GRID), tmp_path / "white.npz")
    references = "--dark", tmp_path / "dark.npy", "--white", tmp_path / "white.npz"
    run("convert", tmp_path / "scan.hdr", *references, "-o", tmp_path / "out.hdr")
    assert_reflectance(read_cube(tmp_path / "out.hdr"))


def test_a_panel_in_view_can_be_the_white(tmp_path, run):
    scene = np.concatenate([REFLECTANCE, np.ones((2, 8, 7))]) * WHITE[:, :1]
    write_cube(Cube(scene, GRID, scene / 10), tmp_path / "a.npz")
    run("convert", tmp_path / "a.npz", "--white", "1,6,4,2", "-o", tmp_path / "b.npz")
    assert_reflectance(cube := read_cube(tmp_path / "b.npz").window(slice(6)))
    np.testing.assert_allclose(cube.std, REFLECTANCE / 10, rtol=1e-5)
    with pytest.raises(InputError, match="not inside"):
        read_cube(tmp_path / "a.npz", white=(1, 7, 4, 2))


@pytest.mark.parametrize(
    ("white", "grid", "cause"),
    [
        (DARK - 20, GRID, "swapped"),
        (WHITE[:, :4], GRID, "4 pixels wide"),
        (WHITE[..., :3], GRID[:3], "3 bands"),
        (WHITE, GRID + 500, "not those of"),
    ],
)
def test_references_that_do_not_fit_are_refused(capture, white, grid, cause):
    save_counts(capture / "WHITEREF_leaf", white, grid)
    with pytest.raises(InputError, match=cause):
        read_cube(capture)


def test_dead_saturated_and_missing_whites_are_told(capture):
    white = DARK + WHITE
    white[0, 2], white[0, :, 3] = DARK[0, 2], 4095
    save_counts(capture / "WHITEREF_leaf", white)
    with pytest.warns(Caveat, match="saturated"):
        cube = read_cube(capture)
    assert np.isnan(cube.data[:, 2, :3]).all() and np.isfinite(cube.data[:, 3:]).all()
    (capture / "WHITEREF_leaf.hdr").unlink()
    with pytest.warns(Caveat, match="no white reference"):
        cube = read_cube(capture)
    assert "quantity" not in cube.metadata and len(cube.metadata["caveats"]) == 1


@pytest.mark.parametrize(
    "attributes",
    [
        {"Scale_Factor": 10_000.0, "Data_Ignore_Value": -9999.0},
        {"scale_factor": [1e-4], "_FillValue": -1, "missing_value": -9999},
        {"scale_factor": 0.01, "units": np.bytes_("%"), "valid_range": [0, 10_000]},
    ],
)
def test_hdf5_scales_and_missing_values(tmp_path, attributes):
    counts = np.rint(10_000 * REFLECTANCE).astype("i2")
    counts[1, 2] = -9999
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["site/Reflectance_Data"], file["site/RGB_preview"] = counts, counts[..., :3]
        file["site/Reflectance_Data"].attrs.update(attributes)
        file["site/Metadata/Wavelength"] = GRID
    cube = read_cube(path)
    assert np.isnan(cube.data[1, 2]).all()
    cube.data[1, 2] = REFLECTANCE[1, 2]
    assert_reflectance(cube)
    assert cube_files(path) == [path]
    with pytest.raises(InputError, match="End its name"):
        write_cube(cube, tmp_path / "b.h5")


@pytest.mark.parametrize(
    ("name", "declaration"),
    [
        ("a.hdr", "z plot titles = {Wavelength, Abs}"),
        ("a.hdr", "description = {Converted to log(1/R)}"),
        ("a.h5", {"long_name": "Absorbance"}),
        ("a.h5", {"units": "OD"}),
        ("absorbance.npz", None),
        (
            "a.tif",
            '<GDALMetadata><Item name="UNITTYPE" sample="0">absorbance</Item></GDALMetadata>',
        ),
    ],
)
def test_absorbance_is_read_only_on_request(tmp_path, run, name, declaration):
    path, values = tmp_path / name, -np.log10(REFLECTANCE)
    if name == "a.hdr":
        save_counts(path, 1e4 * values, fields=f"reflectance scale factor = 1e4\n{declaration}")
    elif name == "a.h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("scan", data=values).attrs.update(declaration)
    elif name == "a.tif":
        tifffile.imwrite(
            path, values, planarconfig="contig", extratags=[(42112, "s", 0, declaration)]
        )
    else:
        np.savez(path, absorbance=values)
    with pytest.raises(InputError, match="declares absorbance"):
        read_cube(path, GRID)
    assert "absorbance" in run("info", path, "--json").stdout.partition("notes")[2]
    np.testing.assert_allclose(read_cube(path, GRID, unit="fraction").data, values, atol=1e-4)
    run(
        "convert",
        path,
        "--wavelengths",
        "400:700:50",
        "--unit",
        "absorbance",
        "-o",
        tmp_path / "b.hdr",
    )
    assert_reflectance(read_cube(tmp_path / "b.hdr"))


def test_wavenumbers_that_only_a_plots_title_names(tmp_path):
    save_counts(tmp_path / "a", WHITE, 1e7 / GRID, "z plot titles = {Wavenumbers (cm-1), Unknown}")
    np.testing.assert_allclose(read_cube(tmp_path / "a.hdr").wavelengths, GRID)


def test_unnamed_axes_of_one_length_are_not_guessed_in_silence(tmp_path):
    planes = REFLECTANCE[:, :7].transpose(2, 0, 1)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["scan"], file["wavelength"] = planes, GRID
    with pytest.raises(InputError, match="which axis has its 7 bands"):
        read_cube(tmp_path / "a.h5")
    np.testing.assert_array_equal(
        read_cube(tmp_path / "a.h5", band_axis=0).data, REFLECTANCE[:, :7]
    )
    with h5py.File(tmp_path / "a.h5", "a") as file:
        file["scan"].attrs["Interleave"] = "BSQ"
    np.testing.assert_array_equal(read_cube(tmp_path / "a.h5").data, REFLECTANCE[:, :7])
    np.save(tmp_path / "a.npy", planes)
    with pytest.warns(Caveat, match="Axis 2 was taken"):
        np.testing.assert_array_equal(read_cube(tmp_path / "a.npy", GRID).data, planes)


@pytest.mark.parametrize(("kind", "unwritten"), [("h", -32767), ("f", 9.969209968386869e36)])
def test_netcdf_fills_packing_and_two_lists_of_wavelengths(tmp_path, kind, unwritten):
    counts = np.rint(1e3 * REFLECTANCE[None].astype(float))
    counts[0, 1, 2] = unwritten
    axes = {"time": 1, "lines": 6, "pixels": 8, "wavelength_3d": 7, "every": 8}
    with scipy.io.netcdf_file(tmp_path / "a.nc", "w") as file:
        for axis, size in axes.items():
            file.createDimension(axis, size)
        file.createVariable("wavelength", "h", ["every"])[:] = range(300, 1100, 100)
        (packed := file.createVariable("wavelength_3d", "h", ["wavelength_3d"]))[:] = 4 * GRID
        (values := file.createVariable("L", kind, list(axes)[:4]))[:] = counts
        packed.scale_factor, values.scale_factor = 0.25, 2.5
        values.long_name = "Reflected solar radiance"
    cube = read_cube(tmp_path / "a.nc")
    np.testing.assert_array_equal(cube.data, np.where(counts == unwritten, np.nan, 2.5 * counts)[0])
    assert (cube.wavelengths.tolist(), cube.metadata["quantity"]) == (GRID.tolist(), "radiance")


def test_netcdf_4_axes_go_by_their_names(tmp_path):
    square = REFLECTANCE[:, :7]  # so that lengths alone could not tell columns from bands
    with h5py.File(tmp_path / "a.nc", "w") as file:
        file["rfl_img"] = square.transpose(1, 2, 0)
        for axis, (name, values) in enumerate(
            {"x": range(7), "wavelength": GRID / 1e9, "y": range(6)}.items()
        ):
            file[name] = values
            file[name].make_scale(name)
            file["rfl_img"].dims[axis].attach_scale(file[name])
        file["wavelength"].attrs["units"] = "meter"
    np.testing.assert_array_equal(read_cube(tmp_path / "a.nc").data, square)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_cube_survives_xarray_and_netcdf_3(tmp_path, cube):
    cube.metadata["settings"] = {"seed": 0}
    dataset = cube.to_xarray().expand_dims("time").transpose("time", "wavelength", "x", "y")
    dataset["flags"] = dataset["flags"][0].astype("i1")
    dataset.to_netcdf(tmp_path / "a.nc", engine="scipy")
    assert_same(read_cube(tmp_path / "a.nc"), cube)


@pytest.mark.parametrize("storage", ["float32", "uint16"])
def test_our_zarr_survives_being_transposed_by_xarray(tmp_path, cube, storage):
    write_cube(cube, tmp_path / "a.zarr", storage=storage)
    dataset = xarray.open_zarr(tmp_path / "a.zarr", consolidated=False, chunks=None)
    dataset = dataset.drop_encoding().transpose("wavelength", "x", "y")
    dataset.to_zarr(tmp_path / "b.zarr", consolidated=False)
    found = read_cube(tmp_path / "b.zarr")
    np.testing.assert_allclose(found.data, cube.data, atol=1e-4)
    np.testing.assert_allclose(found.std, cube.std, atol=1e-4)
    np.testing.assert_array_equal(found.flags, cube.flags)
