"""The page, driven in a real browser."""

import re

import numpy as np
import pytest
from matplotlib import colormaps

import bandlift
from bandlift import Cube, Flag
from bandlift.analysis._regions import region_spectrum
from bandlift.cube import Z_90
from bandlift.reduction import Reduction
from bandlift.sensors._colorimetry import encode_srgb, spectra_to_lab
from bandlift.sensors._illuminant import standard_illuminant

PHONE = {"viewport": {"width": 340, "height": 700}, "has_touch": True, "is_mobile": True}


def values_of(row, cube):
    return np.array([row[f"{wavelength:g}"] or "nan" for wavelength in cube.wavelengths], float)


def numbers_in(text):
    return [float(number) for number in re.findall(r"-?[\d.]+", text)]


def test_hover_draws_the_pixel_with_its_interval(show, chart):
    reader = show(chart)
    reader.page.mouse.move(*reader.at(13, 27))
    [(mean, high, low)] = reader.curves()
    margin = Z_90 * chart.std[27, 13]
    assert mean == pytest.approx(chart.data[27, 13], abs=0.003)
    assert high - mean == pytest.approx(margin, abs=0.003)
    assert mean - low == pytest.approx(margin, abs=0.003)
    assert reader.text(".place") == "x 13, y 27"
    assert "a few channels cannot show" in reader.text("#caveats")
    assert "0123" in reader.text("#facts")
    assert reader.text("header .badge") == "Estimate"


def test_hover_gives_the_colour_and_each_maps_value(show, chart):
    reader = show(chart, truth=Cube(chart.data + 0.05, chart.wavelengths))
    reader.page.select_option("#illuminant", "Tungsten (A)")
    reader.page.mouse.move(*reader.at(13, 27))
    lab = spectra_to_lab(chart.data[27, 13], chart.wavelengths, standard_illuminant("A"))
    assert reader.text("#colour-heading") == "CIELAB under A"
    assert numbers_in(reader.text(".lab")) == pytest.approx(lab, abs=0.3)
    swatch = numbers_in(reader.page.locator(".swatch").first.get_attribute("style"))
    assert swatch == pytest.approx(255 * bandlift.render(chart, "A")[27, 13], abs=1)
    maps = [np.sqrt(np.mean(chart.std[27, 13] ** 2)), 0.05]
    assert numbers_in(reader.text(".details")) == pytest.approx(maps, rel=0.05)


def test_a_rectangle_warns_of_every_flag_of_its_pixels(show, chart):
    chart.flags[20, 10 : 10 + len(Flag)] = list(Flag)
    reader = show(chart)
    reader.pin_rectangle((8, 18), (20, 22))
    warnings = reader.page.locator("#readings li:last-child .warning").all_inner_texts()
    assert warnings == [flag.name.lower().replace("_", " ") for flag in Flag]


def awkward_cube(kind):
    rng = np.random.default_rng(1)
    bands = {"two bands": 2, "two thousand bands": 2000}.get(kind, 40)
    shape = (4, 5, bands) if bands > 100 else (40, 5, bands)  # tall, so that samples miss rows
    data = rng.uniform(0.2, 0.9, (*shape[:2], 1)) * np.linspace(0.5, 1, bands)
    white = 1
    if kind in ("noise", "two bands", "two thousand bands"):
        data = rng.random(shape)
    elif kind == "counts":
        data, white = rng.poisson(data * 4000).astype(np.uint16), 3600
    elif kind == "tiny":
        data, white = data * 1e-9, 0.9e-9
    elif kind == "outliers":
        data.ravel()[::503] = rng.choice([-500, 3, 60, 9000], data.ravel()[::503].shape)
    elif kind == "gaps":
        data[rng.random(shape) < 0.05], data[5:9, 2:], data[..., 7] = np.nan, np.nan, np.nan
        data[1, 1, 7], data[3, 3, 3] = 0.5, np.inf
    elif kind == "all missing":
        data[:] = np.nan
    std = rng.random(shape) * white / 10
    return Cube(data, np.linspace(400, 1000, bands), std), white


@pytest.mark.parametrize(
    "kind",
    [
        "noise",
        "two bands",
        "two thousand bands",
        "counts",
        "tiny",
        "outliers",
        "gaps",
        "all missing",
    ],
)
def test_every_value_is_within_a_hundredth_of_white(show, kind):
    cube, white = awkward_cube(kind)
    mean, high = show(cube).every_spectrum(*cube.shape[:2])
    wanted = np.where(np.isfinite(cube.data), cube.data, np.nan)
    np.testing.assert_allclose(mean, wanted, rtol=0, atol=white / 100)
    np.testing.assert_allclose(
        (high - mean) / Z_90, cube.std + 0 * wanted, rtol=0, atol=white / 100
    )


def test_small_error_bars_keep_their_shape(show, chart):
    corner = chart.window(slice(8, 12), slice(8, 12))
    std = np.random.default_rng(3).uniform(0, 0.002, corner.shape)
    mean, high = show(Cube(corner.data, corner.wavelengths, std)).every_spectrum(4, 4)
    np.testing.assert_allclose((high - mean) / Z_90, std, atol=0.0002)


def test_rectangles_and_bands_skip_gaps(show):
    cube, _ = awkward_cube("gaps")
    wanted = np.where(np.isfinite(cube.data), cube.data, np.nan)
    reader = show(cube)
    reader.pin_rectangle((0, 0), (4, 11))
    assert reader.curves()[0, 0] == pytest.approx(np.nanmean(wanted[:12, :5], (0, 1)), abs=0.003)
    for band in (7, 8):
        reader.page.fill("#band", str(band))
        assert np.array_equal(reader.pixels()[..., 3] == 0, np.isnan(wanted[..., band]))


def test_binning_is_shown_and_positions_stay_the_cubes_own(show):
    data = np.random.default_rng(2).random((101, 151, 60), dtype=np.float32)
    cube = Cube(data, np.arange(400, 700, 5))
    reader = show(cube, megabytes=0.5)
    assert reader.text(".badge") == "Binned 2 \N{MULTIPLICATION SIGN} 2"
    assert "No block's mean is off" in reader.text("#notes")
    reader.page.mouse.click(*reader.at(10, 20))
    assert reader.pins() == [("Block 1", "x 20, y 40 · mean of 2 \N{MULTIPLICATION SIGN} 2")]
    reader.pin_rectangle((74, 49), (75, 50))
    point, corner = reader.download()
    assert [point[key] for key in ("x", "y", "width", "height")] == ["20", "40", "2", "2"]
    assert [corner[key] for key in ("x", "y", "width", "height")] == ["148", "98", "3", "3"]
    assert values_of(point, cube) == pytest.approx(data[40:42, 20:22].mean((0, 1)), abs=0.01)
    assert values_of(corner, cube) == pytest.approx(data[98:, 148:].mean((0, 1)), abs=0.01)


def test_pins_download_as_inert_csv_and_keep_their_error_bars(show, chart):
    reader = show(chart, names=["@cube"])
    reader.page.mouse.click(*reader.at(3, 4))
    reader.page.mouse.click(*reader.at(50, 4))
    reader.pin_rectangle((29, 19), (20, 10))
    reader.page.click("[aria-label='Remove pin 2']")
    reader.page.fill("[aria-label='Name of pin 1']", '=SUM(1,"2")')
    point, _, mean, std, _ = reader.download()
    assert (point["label"], point["source"]) == ('\'=SUM(1,"2")', "'@cube")
    assert values_of(point, chart) == pytest.approx(chart.data[4, 3], abs=0.003)
    region = region_spectrum(chart, (20, 10, 10, 10))
    assert values_of(mean, chart) == pytest.approx(region.mean, abs=0.002)
    assert values_of(std, chart) == pytest.approx(region.std, abs=0.002)


def test_lamps_and_bands_match_python(show, chart):
    reader = show(chart)
    for caption, lamp in [
        ("Tungsten (A)", "A"),
        ("Triband fluorescent (FL11)", "FL11"),
        ("White LED (LED-B3)", "LED-B3"),
        ("Daylight (D65)", "D65"),
    ]:
        reader.page.select_option("#illuminant", caption)
        difference = reader.pixels()[..., :3] - 255 * bandlift.render(chart, lamp)
        assert np.abs(difference).mean() < 0.5
    reader.page.select_option("#illuminant", "Tungsten (A)")
    reader.page.uncheck("#balanced")
    red, _, blue, _ = reader.pixels()[35, 5]
    assert red > blue + 60
    reader.page.fill("#band", "25")
    assert reader.text("#band-value") == "650 nm"
    assert reader.pixels()[..., 0] == pytest.approx(255 * encode_srgb(chart.band(650)), abs=3)


def test_choosing_a_lamp_shows_what_it_does(show, chart):
    reader = show(chart)
    for mode, lamp in [("band", "Tungsten (A)"), ("uncertainty", "Daylight (D65)")]:
        reader.page.check(f"[value={mode}]")
        reader.page.select_option("#illuminant", lamp)
        assert reader.page.is_checked("[value=colour]")
    reader.page.check("[value=band]")
    reader.page.uncheck("#balanced")
    assert reader.page.is_checked("[value=colour]")


def map_values(reader, colours, panel=0):
    """Read a map back through its colour bar, as a person would."""
    palette = np.rint(255 * colormaps[colours](range(256))[:, :3])
    nearest = np.abs(reader.pixels(panel)[:, :, None, :3] - palette).sum(-1).argmin(-1)
    return nearest / 255 * float(reader.text("#scale-ticks :last-child").split()[-1])


def test_overlays_mark_the_right_pixels(show, chart):
    reader = show(chart)
    plain = reader.pixels()
    assert reader.page.locator(".chip").count() == 2
    reader.page.get_by_label("Clipped").check()
    assert np.array_equal((reader.pixels() != plain).any(-1), chart.flags == 1)
    reader.page.get_by_label("Clipped").uncheck()
    reader.page.check("[value=uncertainty]")
    wanted = np.sqrt((chart.std**2).mean(-1))
    assert map_values(reader, "viridis") == pytest.approx(wanted, rel=0.05)
    reader.page.fill("#opacity", "0")
    assert np.array_equal(reader.pixels(), plain)


def test_every_flag_shows_on_every_colour(show):
    levels = np.linspace(0, 1, 6) ** 2.2
    colours = np.stack(np.meshgrid(levels, levels, levels), -1).reshape(1, -1, 3)
    flags = np.repeat([flag for flag in Flag if flag != Flag.NO_DATA], 4)[:, None].repeat(216, 1)
    reader = show(Cube(colours.repeat(len(flags), 0), [1000, 1100, 1200], flags=flags))
    plain = reader.pixels()
    reader.page.locator(".chip input").evaluate_all("(all) => all.forEach((box) => box.click())")
    assert np.linalg.norm(reader.pixels() - plain, axis=-1).min() > 100


def test_a_reference_in_per_cent_has_its_whole_error_and_its_own_scale(show, chart):
    truth = Cube(100 * chart.data, chart.wavelengths)
    reader = show(chart, truth=truth)
    errors = np.sqrt(np.mean((truth.data - chart.data) ** 2, axis=-1))
    reader.page.mouse.move(*reader.at(5, 35))
    assert numbers_in(reader.text(".details"))[1] == pytest.approx(errors[35, 5], rel=0.03)
    reader.page.check("[value=error]")
    top = numbers_in(reader.text("#scale-ticks :last-child"))[0]
    assert top >= np.quantile(errors, 0.98)
    shown = map_values(reader, "magma")  # to within the page's rounding and one step of colour
    np.testing.assert_allclose(shown, errors.clip(max=top), rtol=0.02, atol=top / 255)
    reader.page.check("[value=band]")
    assert numbers_in(reader.text("#scale-ticks :last-child")) == pytest.approx([1, 85], rel=0.1)


def test_the_map_of_materials(show, run, visit, chart, tmp_path):
    chart.flags[:] = 0
    chart.data[0, 0] = np.nan
    places = {"<b>red": (21, 21, 8, 8), "=green": (11, 21, 8, 8), "blue": (1, 21, 8, 8)}
    measured = Cube(chart.data, chart.wavelengths)
    found = bandlift.match(measured, places)
    reader = show(measured, matches=found)
    reader.page.check("[value=materials]")
    pixels = reader.pixels()
    assert pixels[25, [25, 15, 5], :3].argmax(-1).tolist() == [0, 1, 2]
    assert pixels[0, 0, 3] == 0
    sure = found.probability > 0.5
    colours = 255 - (255 - pixels[sure, :3]) / found.probability[sure, None]  # doubt makes it pale
    for label in range(-1, 3):
        assert np.ptp(colours[found.best[sure] == label], axis=0).max() < 8
    assert np.abs(colours[found.best[sure] == -1]).max() < 4
    legend = reader.page.locator("#legend li").all_inner_texts()
    names = {*places, "none of these", "clipped or without data"}
    assert {entry.split("\n")[0] for entry in legend} == names
    reader.page.mouse.move(*reader.at(25, 25))
    assert reader.text(".material") == f"<b>red, {found.probability[25, 25]:.0%} likely"
    reader.pin_rectangle((14, 25), (23, 25))
    assert reader.text("#readings li:last-child .material").startswith("=green in 60% of it, ")

    found.save(tmp_path / "labels.tif")
    bandlift.write_cube(Reduction((10, 0, 50, 40), 2).apply(chart), tmp_path / "cut.npz")
    words = "--matches", tmp_path / "labels.tif", "-o", tmp_path / "cut.html"
    run("view", tmp_path / "cut.npz", *words)
    reader = visit(tmp_path / "cut.html")
    for x, name in [(2, "=green"), (7, "<b>red"), (12, "none of these")]:
        reader.page.mouse.move(*reader.at(x, 12))
        assert reader.text(".material").startswith(name)


def test_truth_on_another_grid_gives_an_error_map_and_scores(show, chart):
    offsets = np.where(np.arange(60) < 30, 0.02, 0.06)[None, :, None]
    truth = Cube(chart.data + offsets, chart.wavelengths).resampled(np.arange(400, 701, 5))
    reader = show(chart, truth=truth)
    assert f"{np.sqrt((offsets**2).mean()):.3g}" in reader.text("#scores")
    reader.page.check("[value=error]")
    assert map_values(reader, "magma")[0] == pytest.approx(offsets.ravel(), rel=0.05)
    estimate, true = reader.curves()[:, 0]
    assert (true - estimate)[::2] == pytest.approx(0.06, abs=0.004)


def test_a_coarse_reference_is_interpolated_and_says_so(show, chart):
    truth = Cube(np.broadcast_to(np.arange(8) / 8, (40, 60, 8)), np.arange(420, 701, 40))
    reader = show(chart, truth=truth)
    value = reader.page.locator(".value").last
    reader.page.fill("#band", "16")
    assert reader.text("#value-heading") == "At 560 nm"
    assert float(value.inner_text()) == pytest.approx(3.5 / 8, abs=0.002)
    assert reader.text(".between") == "interpolated"
    assert reader.text(".band-note:not(:empty)") == "Interpolated between 540 nm and 580 nm"
    assert reader.pixels(1)[0, 0, 0] == pytest.approx(255 * encode_srgb(np.array(3.5 / 8)), abs=1)
    reader.page.fill("#band", "1")
    assert value.inner_text() == "out of range"
    reader.pin_rectangle((0, 0), (59, 39))
    whole = numbers_in(reader.text("#readings li:last-child .map:nth-child(2)"))
    assert whole == pytest.approx([bandlift.score(chart, truth)["rmse"]], rel=0.03)


def test_every_cube_has_its_caveats_and_band_marks(show, chart):
    metadata = {"caveats": ["<b>Dim."], "measured_wavelengths": [405, 555]}
    reader = show(chart, Cube(chart.data, chart.wavelengths + 5, metadata=metadata), names="ab")
    first, doubt, second = reader.page.locator("#caveats li").all_inner_texts()
    assert first.startswith("a: These spectra are estimates")
    assert doubt == "b: <b>Dim."
    assert second.startswith("b: Each frame measured")
    assert reader.page.locator("#measured i").count() == 2
    reader.page.fill("#band", "31")
    assert reader.text("#band-value").split() == ["555", "nm", "measured"]


def test_a_resampled_video_marks_what_it_measured(show, chart):
    chart.metadata["measured_wavelengths"] = np.array([400, 450, 640, np.nan])
    reader = show([chart.resampled(np.arange(420, 661, 20))] * 2)
    places = reader.page.locator("#measured i").evaluate_all(
        "(all) => all.map((i) => i.style.left)"
    )
    assert numbers_in(" ".join(places)) == pytest.approx([12.5, 100 * 11 / 12], abs=0.01)
    dot = """() => {
        const { plot } = document.getElementById("chart");
        const y = plot.valToPos((plot.data[1][1] + plot.data[1][2]) / 2, "y", true);
        return plot.ctx.getImageData(plot.valToPos(450, "x", true), y - 3, 1, 7).data.join();
    }"""
    assert np.sum(np.array(numbers_in(reader.page.evaluate(dot)))[3::4] > 200) >= 5


def test_spots_are_marked_and_can_be_pinned(show, chart):
    aside = {"name": "<i>", "x": 45, "y": 5, "size": 5, "reason": "it is wrong"}
    chart.metadata["known_spectra"] = {"spots": {"photo_size": [60, 40], "set_aside": [aside]}}
    reader = show(chart, suggested=[(12, 30)])
    for kind, place in [("set_aside", (45, 5)), ("suggested", (12, 30))]:
        box = reader.page.locator(f".marker.{kind}").bounding_box()
        centre = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
        assert centre == pytest.approx(reader.at(*place), abs=1)
    assert "<i>\nSet aside: it is wrong" in reader.text("#spot-list")
    reader.page.get_by_label("Suggested").uncheck()
    assert reader.page.locator(".spot").count() == 1
    reader.page.get_by_label("Pin spot <i>").click()
    assert reader.pins() == [("Spot <i>", "x 43, y 3 · mean of 5 \N{MULTIPLICATION SIGN} 5")]


def test_a_step_unpacks_one_frame_and_the_axis_holds_for_the_pins(show, chart):
    reader = show([Cube(chart.data * gain, chart.wavelengths) for gain in (0.1, 0.2, 1, 0.3)])
    top = "document.getElementById('chart').plot.scales.y.max"

    def step(frame):
        reader.page.fill("#frame", str(frame))
        reader.page.wait_for_selector(f"#frame-value:text('{frame} / 3')")
        return reader.page.evaluate(top)

    reader.page.evaluate("""() => {
        window.unpacked = 0;
        DecompressionStream = new Proxy(DecompressionStream, {
            construct: (original, options) => ++unpacked && new original(...options),
        });
    }""")
    reader.page.mouse.move(*reader.at(5, 35))
    step(1)
    assert reader.page.evaluate("unpacked") == 10  # the arrays of one frame

    reader.page.mouse.click(*reader.at(5, 35))
    reader.page.evaluate(f"""new Promise(function poll(done) {{
        {top} >= {chart.data[35, 5].max()} ? done() : setTimeout(poll, 10, done);
    }})""")
    assert step(3) == step(0) == step(2)


def test_six_cubes_and_a_truth_leave_the_chart_in_sight_on_a_phone(show, chart):
    reader = show(*[chart] * 6, truth=chart, screen=PHONE)
    assert len(reader.curves()) == 7
    reader.page.select_option("#panel", "Truth")
    assert reader.page.locator(".viewport:visible").get_attribute("aria-label").endswith("Truth")
    reader.page.evaluate("document.getElementById('chart').scrollIntoView()")
    pictures, plot = (reader.page.locator(part).bounding_box() for part in ("#pictures", "#chart"))
    assert pictures["y"] + pictures["height"] <= plot["y"] < 700 - plot["height"]


def test_several_cubes_are_compared_with_the_first(show, chart):
    reader = show(chart, Cube(chart.data / 2, chart.wavelengths), chart, names=["a", "b", "c"])
    assert reader.page.locator("figcaption").all_inner_texts() == ["a", "b", "c"]
    assert reader.text("#scores-heading") == "Differences from a"
    assert reader.pixels(1)[..., :3].mean() < 0.8 * reader.pixels(0)[..., :3].mean()


def test_video_tells_measured_bands_from_restored(run, visit, chart, tmp_path):
    for index in range(11):
        metadata = {"measured_wavelengths": chart.wavelengths[index % 5 :: 5].tolist()}
        frame = Cube(
            np.roll(chart.data, 3 * index, 1), chart.wavelengths, chart.std, None, metadata
        )
        bandlift.write_cube(frame, tmp_path / "clip" / f"frame{index}.hdr")
    run("view", tmp_path / "clip", "--frames", "5,10", "-o", tmp_path / "clip.html")
    reader = visit(tmp_path / "clip.html")
    assert reader.text("#band-value").split() == ["550", "nm", "measured"]
    reader.page.fill("#frame", "4")
    reader.page.wait_for_selector("#frame-value:text('9 / 10')")
    assert reader.text("#band-value").split() == ["550", "nm", "restored"]
    assert reader.curves()[0, 0] == pytest.approx(chart.data[20, 3], abs=0.003)
    reader.page.click("#play")
    reader.page.wait_for_selector("#frame-value:text-matches('^[5-8] ')")


def test_the_keyboard_does_everything(show, chart):
    reader = show(chart)
    for _ in range(8):
        reader.press("Tab")
        if reader.page.locator(".viewport:focus").count():
            break
    reader.press("Shift+ArrowLeft", "ArrowDown", "Enter", "r", "ArrowRight", "ArrowUp", "Enter")
    assert reader.page.locator(".place").all_inner_texts()[1:] == [
        "x 20, y 21",
        "x 20, y 20 · mean of 2 \N{MULTIPLICATION SIGN} 2",
    ]
    reader.press("Delete", "]")
    assert reader.page.locator("#readings li").count() == 2
    assert reader.text("#band-value") == "560 nm"
    corner = reader.at(0, 0)
    reader.press("+")
    assert reader.at(0, 0)[0] < corner[0]
    reader.press("0")
    assert reader.at(0, 0) == pytest.approx(corner)


def test_zoom_holds_the_pixel_under_the_mouse_and_drag_pans(show, chart):
    reader = show(chart)
    spot, width = reader.at(30, 22), reader.at(31, 22)[0] - reader.at(30, 22)[0]
    reader.page.mouse.move(*spot)
    reader.page.mouse.wheel(0, -400)
    reader.page.wait_for_selector("#zoom-fit[aria-disabled=false]")
    assert reader.at(30, 22) == pytest.approx(spot, abs=2)
    assert reader.at(31, 22)[0] - reader.at(30, 22)[0] > 2 * width
    target = reader.at(33, 24)
    reader.drag((30, 22), (33, 24))
    assert reader.at(30, 22) == pytest.approx(target, abs=1)
    assert reader.page.locator("#readings li").count() == 1


def test_a_phone_taps_pinches_and_never_scrolls_sideways(show, chart):
    reader = show(chart, truth=chart, names=["long_name_" * 12], screen=PHONE)
    reader.page.touchscreen.tap(*reader.at(45, 15))
    assert reader.curves()[0, 0] == pytest.approx(chart.data[15, 45], abs=0.003)
    reader.page.tap("[aria-label='Pin the cursor']")
    reader.page.tap("[value=error]")
    assert reader.page.locator("#readings li").count() == 2
    assert reader.page.evaluate("document.documentElement.scrollWidth") == 340
    touch, (x, y) = reader.page.context.new_cdp_session(reader.page), reader.at(30, 20)
    for kind, reach in [("touchStart", 20), ("touchMove", 40), ("touchMove", 60)]:
        fingers = [{"x": x - reach, "y": y}, {"x": x + reach, "y": y}]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    reader.page.wait_for_selector("#zoom-fit[aria-disabled=false]")


def test_a_small_screen_shows_the_picture_its_curve_and_every_name(show, chart):
    chart.metadata["caveats"] = ["Dim."]
    reader = show([chart] * 2, suggested=[(3, 3)], names=["a painting.hdr"], screen=PHONE)
    reader.page.locator(".viewport").press("r")
    reader.press("Shift+ArrowRight", "Shift+ArrowDown", "Enter")
    for width, height in [(320, 568), (390, 664), (667, 375), (768, 1024)]:
        reader.page.set_viewport_size({"width": width, "height": height})
        reader.page.evaluate("scrollTo(0, 0)")
        for part in (".badge:text('Estimate')", "#chart", "#pictures"):
            box = reader.page.locator(part).bounding_box()
            assert box["y"] + box["height"] <= height, (part, width)
        assert reader.page.locator("input.name").bounding_box()["width"] > 100
        assert reader.page.evaluate("document.documentElement.scrollWidth") == width


def test_infrared_is_labelled_false_colour(show, chart):
    reader = show(Cube(chart.data, chart.wavelengths + 600))
    assert "R 1250 nm, G 1150 nm, B 1050 nm" in reader.text("#fixed-light")
    assert not reader.page.is_visible("#illuminant")
    wanted = 255 * encode_srgb(chart.data[..., [25, 15, 5]])
    assert reader.pixels()[..., :3] == pytest.approx(wanted, abs=3)


def test_names_and_metadata_stay_text(show, chart, tmp_path):
    words = "</script></title><!--<img src=x onerror=alert(1)> $contents ${title} é\u2028"
    metadata = {"model_checksum": "1", "source": words, "chart": {words: [words]}}
    metadata |= {
        "illuminant": words,
        "illuminant_wavelengths": [400, 700],
        "illuminant_power": [1, 1],
    }
    reader = show(Cube(chart.data, chart.wavelengths, metadata=metadata), chart, names=[words, "b"])
    assert reader.page.text_content("figcaption") == words
    assert words in reader.page.text_content("#facts")
    assert "<img" not in (tmp_path / "0.html").read_text(encoding="utf-8")
    assert "<" not in reader.page.text_content("#contents")
