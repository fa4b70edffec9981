import json

import numpy as np
import pytest
import spectral
import tifffile
from made_up import GRID, bell_camera, smooth_cube

import bandlift
from bandlift import Cube, Flag, Illuminant, InputError
from bandlift._compiled import threads
from bandlift._demo.scenes import balls
from bandlift.formats._pictures import write_picture
from bandlift.photo._options import resolve_options
from bandlift.photo._plan import open_plan

SIXTEEN = bell_camera(np.linspace(420, 680, 16), 18)


@pytest.fixture(scope="module")
def photo():
    values = bandlift.simulate(smooth_cube(40, 50))
    values.flags.writeable = False
    return values


@pytest.fixture(scope="module")
def pompoms(data):
    """A real scene, and a model that never saw it."""
    names = ("pompoms", "balloons", "flowers", "stuffed_toys", "sponges")
    cubes = [bandlift.read_cube(data / f"cave/{name}_ms") for name in names]
    model = bandlift.train(
        [cube.window(slice(0, None, 4), slice(8, None, 4)) for cube in cubes[1:]]
    )
    return cubes[0].window(slice(100, 356), slice(100, 356)), model


@pytest.mark.parametrize("lamp", ["D65", "A", Illuminant(GRID, GRID**2)])
@pytest.mark.parametrize("camera", [None, bell_camera(), bell_camera([450, 520, 580, 640])])
def test_the_result_gives_the_photo_back(camera, lamp):
    taken = bandlift.simulate(smooth_cube(), camera, lamp)
    cube = bandlift.recover(taken, camera=camera, illuminant=lamp, noise=0)
    assert cube.data.dtype == np.float32 and cube.std is None
    np.testing.assert_allclose(bandlift.simulate(cube, camera), taken, atol=2e-4)


def test_exposure_scales_the_result_and_nothing_else(photo):
    bright, dim = (bandlift.recover(photo * gain, std=True) for gain in (1, 0.01))
    np.testing.assert_allclose(dim.data * 100, bright.data, atol=1e-4)
    np.testing.assert_allclose(dim.std * 100, bright.std, atol=1e-4)
    assert bright.metadata["scale"] == "relative"


@pytest.mark.parametrize("camera", [None, SIXTEEN])
def test_strips_and_threads_change_nothing(camera):
    size = (300, 250) if camera is None else (30, 40)
    taken = bandlift.simulate(smooth_cube(*size), camera, noise=0.003)
    whole = bandlift.recover(taken, camera=camera, std=True)
    with threads(1):
        plan = open_plan([bandlift.Capture(taken)], resolve_options(camera=camera, std=True))
        parts = [plan.rows(top, top + 7) for top in range(0, size[0], 7)]
    for layer in ("data", "std", "flags"):
        joined = np.concatenate([getattr(part, layer) for part in parts])
        np.testing.assert_array_equal(joined, getattr(whole, layer))


@pytest.mark.parametrize("camera", [None, SIXTEEN])
def test_only_pixels_without_data_are_nan(camera):
    taken = bandlift.simulate(smooth_cube(), camera)
    taken[2, 3, 1], taken[4, 5, 0], taken[6, 7] = np.nan, np.inf, 0
    cube = bandlift.recover(taken, camera=camera, std=True)
    for marked in (
        np.isnan(cube.data).any(2),
        np.isnan(cube.std).all(2),
        cube.flags == Flag.NO_DATA,
    ):
        assert np.argwhere(marked).tolist() == [[2, 3], [4, 5]]
    assert not cube.data[6, 7].any()
    assert np.isnan(bandlift.recover(taken * np.nan, camera=camera).data).all()


@pytest.mark.parametrize(("count", "level"), [(0, 0), (119, 0.1845), (255, 1)])
def test_one_grey_pixel_is_flat(count, level):
    cube = bandlift.recover(np.full((1, 1, 3), count, np.uint8), std=True)
    np.testing.assert_allclose(cube.data[0, 0, 3:29], level, rtol=0.07)
    assert cube.flags.item() == (Flag.CLIPPED if count == 255 else 0)
    assert np.all(cube.std > 0)


def test_a_white_reference_sets_the_balance_and_the_scale(photo):
    scene = photo.copy()
    scene[:4, :4], scene[9, 9] = 0.5, 1.6
    cast = scene * np.float32([0.4, 0.3, 0.1])
    cube = bandlift.recover(cast, white=(0, 0, 4, 4), white_reflectance=0.5)
    np.testing.assert_allclose(bandlift.simulate(cube), scene, atol=1e-4)
    assert cube.metadata["scale"] == "absolute"
    assert np.argwhere(cube.flags & Flag.BRIGHTER_THAN_WHITE).tolist() == [[9, 9]]


def test_radiance_is_reflectance_times_the_lamp(photo):
    plain = bandlift.recover(photo, illuminant="A", std=True)
    lit = bandlift.recover(photo, illuminant="A", std=True, quantity="radiance")
    lamp = bandlift.load_illuminant("A").at(GRID)
    np.testing.assert_allclose(lit.data, plain.data * lamp / lamp.mean(), rtol=0.03)
    np.testing.assert_allclose(lit.std * plain.data, plain.std * lit.data, rtol=1e-5)
    assert lit.metadata["quantity"] == "radiance"


def test_noise_dulls_no_mean_colour_unless_the_user_asks_to_denoise():
    patch = Cube(np.broadcast_to(balls().data[200, 200], (64, 64, 31)), GRID)
    noisy = bandlift.simulate(patch, noise=0.02) + np.float32(0.1)
    counts = np.rint(noisy * 100).astype(np.uint8)
    kept = bandlift.recover(counts, encoding="linear", white_level=100)
    np.testing.assert_allclose(bandlift.simulate(kept), counts / 100, atol=1e-4)
    told, untold = (bandlift.recover(noisy, noise=noise, std=True) for noise in (0.02, 0))
    assert told.data.std(axis=(0, 1)).mean() < untold.data.std(axis=(0, 1)).mean()
    assert told.std.mean() > untold.std.mean()


def test_intervals_hold_on_a_jpeg_of_a_real_scene(pompoms, tmp_path):
    truth, model = pompoms
    write_picture(bandlift.render(truth), tmp_path / "scene.jpg", quality=85)
    cube = bandlift.recover(tmp_path / "scene.jpg", model=model, encoding="srgb", std=True)
    assert 0.8 < bandlift.coverage(cube, truth) < 0.97


def test_intervals_hold_on_sixteen_channels_with_noise_that_is_not_told(pompoms):
    truth, model = pompoms[0].window(slice(0, None, 3), slice(0, None, 3)), pompoms[1]
    taken = bandlift.simulate(truth, SIXTEEN, noise=0.005)
    cube = bandlift.recover(taken, camera=SIXTEEN, model=model, std=True)
    assert 0.8 < bandlift.coverage(cube, truth) < 0.97
    assert cube.metadata["noise"]["floor"] == pytest.approx(0.005, rel=0.15)
    ignoring = bandlift.recover(taken, camera=SIXTEEN, model=model, noise=0)
    assert bandlift.rmse(cube, truth) < 0.5 * bandlift.rmse(ignoring, truth)


def test_an_independent_reader_opens_what_is_streamed(photo, tmp_path):
    path = bandlift.recover(photo, std=True, out=tmp_path / "cube.hdr")
    expected, image = bandlift.recover(photo, std=True), spectral.open_image(str(path))
    np.testing.assert_array_equal(image[:, :, :], expected.data)
    assert image.bands.centers == GRID.tolist()
    saved = bandlift.read_cube(path)
    np.testing.assert_array_equal(saved.std, expected.std)
    assert saved.metadata.items() >= expected.metadata.items()


def test_an_interrupted_run_harms_nothing(photo, tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    path = bandlift.recover(photo, out=tmp_path / "cube.hdr")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(InputError, match="overwrite"):
        bandlift.recover(photo / 2, out=path)
    with pytest.raises(KeyboardInterrupt):
        bandlift.recover(photo / 2, out=path, overwrite=True, progress=interrupt)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"camera": SIXTEEN}, "3 channels, but custom camera has 16"),
        ({"white": (45, 0, 10, 10)}, "50 x 40 pixels"),
        ({"white": (1, 2)}, "four numbers"),
        ({"white": (0, 0, 4, 4), "white_reflectance": 91}, "fraction"),
        ({"white_reflectance": 0.9}, "give white"),
        ({"noise": -1}, "noise"),
        ({"illuminant": "candle"}, "no illuminant"),
        ({"model": "absent.npz"}, "absent.npz"),
    ],
)
def test_bad_options_name_their_cause(photo, options, cause):
    with pytest.raises(InputError, match=cause):
        bandlift.recover(photo, **options)


@pytest.mark.parametrize(("count", "cause"), [(255, "clipped"), (0, "black")])
def test_a_useless_white_reference_is_refused(count, cause):
    with pytest.raises(InputError, match=cause):
        bandlift.recover(np.full((8, 8, 3), count, np.uint8), white=(0, 0, 4, 4))


def test_a_few_hot_pixels_are_not_taken_for_noise():
    photo = bandlift.simulate(smooth_cube(50, 60), SIXTEEN, noise=0.003)
    photo[np.random.default_rng(0).random(photo.shape) < 0.001] = 1.5
    noise = bandlift.recover(photo, camera=SIXTEEN).metadata["noise"]["floor"]
    assert noise == pytest.approx(0.003, rel=0.15)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 16])
def test_flags_and_the_ceiling_follow_a_reference_with_any_number_of_channels(channels):
    camera = bell_camera(np.linspace(450, 650, channels), 25)
    photo = bandlift.simulate(smooth_cube(), camera)
    photo[:4, :4] = 1
    photo[9, :3] = np.array([3, np.inf, 0])[:, None]
    photo[9, 2, 0] = 1
    cube = bandlift.recover(500 * photo, camera=camera, white=(0, 0, 4, 4))
    assert np.argwhere(cube.flags & Flag.BRIGHTER_THAN_WHITE).tolist() == [[9, 0]]
    assert cube.flags[9, 1] == Flag.NO_DATA
    assert 0 <= cube.data[9, 2].min() <= cube.data[9, 2].max() < 4
    np.testing.assert_allclose(bandlift.simulate(cube, camera)[0, 0], 1, atol=0.02)


def test_a_result_can_be_saved_as_netcdf(photo, tmp_path):
    xarray = pytest.importorskip("xarray")
    cube = bandlift.recover(photo, white=(0, 0, 4, 4), std=True)
    cube.to_xarray().to_netcdf(tmp_path / "cube.nc")
    saved = xarray.load_dataset(tmp_path / "cube.nc")
    np.testing.assert_array_equal(saved["std"], cube.std)
    assert json.loads(saved.attrs["matrix"]) == cube.metadata["matrix"]


def test_the_cube_of_a_geotiff_keeps_its_place_on_the_map(photo, tmp_path):
    scale, tie = (0.5, 0.5, 0.0), (0.0, 0.0, 0.0, 500_000.0, 4_000_000.0, 0.0)
    keys = (1, 1, 0, 1, 3072, 0, 1, 32633)
    tags = [(33550, "d", 3, scale), (33922, "d", 6, tie), (34735, "H", 8, keys)]
    tifffile.imwrite(tmp_path / "photo.tif", photo, photometric="rgb", extratags=tags)
    path = bandlift.recover(tmp_path / "photo.tif", out=tmp_path / "cube.tif")
    with tifffile.TiffFile(path) as cube:
        assert [cube.pages.first.tags[code].value for code, *_ in tags] == [scale, tie, keys]
    assert "geotiff" not in bandlift.recover(photo).metadata
