"""The Matplotlib figures and the render command."""

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from PIL import Image

import bandlift
from bandlift import Cube
from bandlift.cube import Z_90
from bandlift.sensors import _colorimetry as colorimetry


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture
def render(run, tmp_path):
    """Save a cube, run the command on it, and return the output's path and the messages."""

    def save_and_render(cube, *words, name="out.png", status=0):
        bandlift.write_cube(cube, tmp_path / "cube.npz", overwrite=True)
        result = run("render", tmp_path / "cube.npz", *words, "-o", tmp_path / name, status=status)
        return tmp_path / name, result.stderr

    return save_and_render


def test_a_spectrum_is_drawn_with_its_interval_and_its_truth(chart, ax):
    truth = Cube(chart.data * 2, chart.wavelengths)
    assert bandlift.plot_spectrum(chart, (5, 35), ax, truth=truth, label=r"_$\oops$") is ax
    line, dashed = ax.lines
    np.testing.assert_allclose(line.get_ydata(), chart.data[35, 5])
    np.testing.assert_allclose(dashed.get_ydata(), 2 * chart.data[35, 5])
    top = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx((chart.data + Z_90 * chart.std)[35, 5].max())
    ax.figure.draw_without_rendering()
    assert len(ax.get_legend().get_texts()) == 2
    assert ax.get_ylim()[0] == 0


@pytest.mark.parametrize("shift", [0, 600])
def test_no_region_is_drawn_in_a_misleading_colour(chart, ax, shift):
    cube = Cube(chart.data, chart.wavelengths + shift)
    for name, place in {"Red 1": (25, 25), "dry green": (15, 25), "blue": (5, 25)}.items():
        bandlift.plot_spectrum(cube, place, ax, label=name if shift else None)
    assert [np.argmax(to_rgb(line.get_color())) for line in ax.lines] == [0, 1, 2]


def test_regions_of_one_colour_are_told_apart_and_white_can_be_seen(chart, ax):
    for x in range(5):
        bandlift.plot_spectrum(chart, (x, 35), ax)
    assert len({line.get_marker() for line in ax.lines}) == 5
    assert max(max(to_rgb(line.get_color())) for line in ax.lines) < 0.8


def test_the_truth_of_a_mask_is_that_of_its_own_pixels(chart, ax):
    mask = np.eye(40, 60, dtype=bool)
    bandlift.plot_spectrum(chart, mask, ax, truth=chart)
    np.testing.assert_allclose(ax.lines[1].get_ydata(), ax.lines[0].get_ydata())


def test_maps_hold_the_right_values(chart, ax):
    bandlift.plot_band(chart, 552, ax)
    bandlift.plot_uncertainty(chart, ax)
    bandlift.plot_error(chart, Cube(chart.data[..., 3:] - 0.25, chart.wavelengths[3:]), ax, limit=2)
    band, uncertainty, error = (image.get_array() for image in ax.images)
    np.testing.assert_allclose(band, chart.data[..., 15])
    np.testing.assert_allclose(uncertainty, np.sqrt((chart.std**2).mean(-1)), rtol=1e-5)
    np.testing.assert_allclose(error, 0.25, rtol=1e-5)
    assert (ax.get_title(), ax.images[2].get_clim()) == ("550 nm", (0, 2))


@pytest.mark.parametrize(("bands", "tiles"), [(2, 2), (31, 31), (2000, 36)])
def test_a_contact_sheet_labels_each_tile(ax, bands, tiles):
    grid = 400 + np.arange(bands)
    bandlift.plot_bands(Cube(np.ones((3, 4, 1)) * grid, grid), ax)
    assert len(ax.images) == tiles
    assert [text.get_text() for text in ax.texts] == [
        f"{i.get_array()[0, 0]:g} nm" for i in ax.images
    ]
    assert len({image.get_clim() for image in ax.images}) == 1


def test_the_colour_picture_is_pixel_for_pixel_under_any_lamp(render, chart):
    path, _ = render(chart, "--illuminant", "2900K")
    assert np.asarray(Image.open(path)) == pytest.approx(
        255 * bandlift.render(chart, "2900K"), abs=0.6
    )


def test_counts_with_a_dead_band_still_look_right(render, chart):
    counts = chart.data * 4095
    counts[..., 12] = np.nan
    path, _ = render(Cube(counts, chart.wavelengths))
    assert np.abs(np.asarray(Image.open(path)) - 255 * bandlift.render(chart)).mean() < 10


def test_a_camera_sees_through_its_own_curves(render, chart, tmp_path):
    rows = [f"{nm},{nm > 600:d},{500 < nm <= 600:d},{nm <= 500:d}" for nm in range(400, 701, 10)]
    (tmp_path / "camera.csv").write_text("\n".join(["nm,R,G,B", *rows]))
    path, _ = render(chart, "--camera", tmp_path / "camera.csv", "--illuminant", "E")
    red = colorimetry.encode_srgb(chart.data[..., 21:].mean(-1))
    assert np.asarray(Image.open(path))[..., 0] == pytest.approx(255 * red, abs=1)


@pytest.mark.parametrize(
    ("words", "caption"),
    [
        ([], "False colour: R 1250 nm, G 1150 nm, B 1050 nm"),
        (["--band", "1100"], "1100 nm"),
        (["--band", "1100,1210"], "1210 nm"),
        (["--uncertainty"], "Uncertainty"),
    ],
)
def test_figures_say_what_they_show(render, chart, words, caption):
    path, _ = render(Cube(chart.data, chart.wavelengths + 600, chart.std), *words, name="out.svg")
    assert caption in path.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--band", "550"], "covers 1000-1300 nm"),
        (["--uncertainty"], "no error bars"),
        (["--illuminant", "A"], "over 1000-1300 nm"),
        (["--sheet", "--uncertainty"], "one kind of picture"),
        (["--sheet", "--limit", "nan"], "above 0"),
    ],
)
def test_what_cannot_be_drawn_is_refused(render, chart, words, message):
    path, messages = render(Cube(chart.data, chart.wavelengths + 600), *words, status=2)
    assert message in messages
    assert not path.exists()


def round_trip_error(photo, lamp, render):
    path, _ = render(bandlift.recover(photo, illuminant=lamp, std=False))
    before, after = (
        colorimetry.xyz_to_lab(colorimetry.decode_srgb(pixels / 255) @ colorimetry.SRGB_TO_XYZ.T)
        for pixels in (photo, np.asarray(Image.open(path)))
    )
    error = colorimetry.colour_difference(before, after).mean()
    print(f"mean CIEDE2000 {error:.3f}")
    return error


@pytest.mark.parametrize("lamp", ["D65", "A"])
def test_every_srgb_colour_survives_recover_and_render(render, lamp):
    photo = np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8)
    assert round_trip_error(photo, lamp, render) < 0.5


def test_a_real_photo_survives_recover_and_render(render, data):
    photo = np.asarray(Image.open(data / "photos" / "Landscape_1.jpg"))[::4, ::4]
    assert round_trip_error(photo, "D65", render) < 0.5
