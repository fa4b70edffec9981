"""Any chart: the user's own spectra, uneven light, any channels, and several captures."""

import pickle

import numpy as np
import pytest
from chart_photos import CAMERA, sensor

import bandlift
from bandlift import Capture, Cube, InputError, Spots, calibrate, load_profile, recover
from bandlift.calibration._chart_finding import chart_at, find_chart
from bandlift.calibration._charts import possible_charts
from bandlift.formats._photos import open_photo
from bandlift.photo._options import resolve_options
from bandlift.photo._plan import open_plan
from bandlift.sensors._camera import GRID
from bandlift.sensors._colorimetry import spectra_to_lab, xyz_matrix, xyz_to_lab

BANDS = np.arange(400.0, 701, 10)
ROWS, COLUMNS, PITCH = 6, 8, 12
CORNERS = PITCH * np.array([[1, 1], [1 + COLUMNS, 1], [1 + COLUMNS, 1 + ROWS], [1, 1 + ROWS]])
HIDDEN = (np.arange(ROWS * COLUMNS) % 5 == 2).reshape(ROWS, COLUMNS)


def paints():
    """Smooth paints that share a ripple, which no general model expects."""
    weights = np.random.default_rng(0).normal(0, 0.7, (ROWS, COLUMNS, 5))
    bells = np.exp(-0.5 * ((BANDS - np.linspace(420, 680, 5)[:, None]) / 45) ** 2)
    return 0.85 / (1 + np.exp(0.5 - weights @ bells)) * (1 + 0.15 * np.sin(BANDS / 9))


PAINTS = paints()
PARTIAL = Cube(np.where(HIDDEN[..., None], np.nan, PAINTS), BANDS)


def matrix(illuminant):
    weights = np.array([np.interp(BANDS, GRID, row) for row in sensor(illuminant)])
    return weights / weights.sum(axis=1).max()


def photo_of(weights, light=1.0):
    patches = np.kron(PAINTS @ weights.T * light, np.pad(np.ones((10, 10)), 1)[..., None])
    return (np.pad(patches, ((PITCH, PITCH), (PITCH, PITCH), (0, 0))) + 0.004).astype(np.float32)


def at_patches(layer):
    return layer[PITCH + 6 : -PITCH : PITCH, PITCH + 6 : -PITCH : PITCH]


def hidden_error(cube):
    return np.sqrt(np.mean((at_patches(cube.data) - PAINTS)[HIDDEN] ** 2))


def write_table(path, names, spectra, wavelengths=BANDS):
    rows = [
        ("patch", *wavelengths),
        *((name, *row) for name, row in zip(names, spectra, strict=True)),
    ]
    path.write_text("\n".join(",".join(map(str, row)) for row in rows))
    return path


@pytest.mark.parametrize("form", ["{letter}{number}", "{letter}:{number:02}", "{number}{letter}"])
def test_names_give_the_layout_in_any_order(tmp_path, form):
    cells = list(np.ndindex(ROWS, COLUMNS))[::-1][1:]  # backward, and one is missing
    names = [form.format(letter="BCDEFGHJ"[x], number=y + 2) for y, x in cells]
    spectra = [*(PAINTS[cell] for cell in cells), PAINTS[0, 0]]
    with pytest.warns(bandlift.Caveat, match="not used: GS0"):
        chart, *_ = possible_charts(
            write_table(tmp_path / "a.csv", [*names, "GS0"], spectra), None, BANDS
        )
    assert chart.shape == (ROWS, COLUMNS)
    np.testing.assert_allclose(chart.reflectances[:-1], PAINTS.reshape(-1, 31)[:-1], atol=1e-6)
    assert not chart.measured[-1]


@pytest.mark.parametrize("layout", [None, (ROWS, COLUMNS)])
def test_the_photo_tells_the_layout_of_a_list_by_columns(tmp_path, layout):
    names = [f"paint {number}" for number in range(ROWS * COLUMNS)]
    path = write_table(tmp_path / "a.csv", names, PAINTS.swapaxes(0, 1).reshape(-1, 31))
    options = {"chart_reference": path, "chart_layout": layout, "illuminant": "A"}
    profile = calibrate(np.rot90(photo_of(matrix("A"))), camera=CAMERA, **options)
    assert len(profile.errors) == ROWS * COLUMNS
    assert profile.camera_error < 0.02


@pytest.mark.parametrize(
    ("reference", "options", "cause"),
    [
        (Cube(PAINTS.reshape(-1, 1, 31)[:47], BANDS), {}, "47 patches .* make no grid"),
        (PARTIAL, {"chart_layout": (5, 8)}, "48 patches, but a layout of 5 x 8"),
        (Cube(PAINTS[:4, :5], BANDS), {"corners": CORNERS}, "another number of patches"),
        (Cube(PAINTS[:, 1:], BANDS), {"corners": CORNERS}, "another number of patches"),
        (Cube(PAINTS.reshape(-1, 31)[:35].reshape(5, 7, 31), BANDS), {}, "grid of about . x ."),
        (Cube(PAINTS[:1, :5], BANDS), {}, "needs 8 patches"),
        (Cube(100 * PAINTS, BANDS), {}, "per cent"),
        (Cube(PAINTS, BANDS + 500), {}, "too little of the model's"),
        (Cube(np.ones((60, 60, 31)), BANDS), {}, "one spectrum for each patch"),
        (None, {"chart_layout": (6, 8)}, "needs that chart's spectra"),
    ],
)
def test_a_bad_reference_is_named(reference, options, cause):
    with pytest.raises(InputError, match=cause):
        calibrate(photo_of(matrix("A")), chart_reference=reference, **options)


NAMES = [f"{'ABCDEFGH'[x]}{y + 1}" for y, x in np.ndindex(ROWS, COLUMNS)]


def colours_of(illuminant, degrees=2):
    """Return the paints' XYZ in per cent, and their CIELAB."""
    to_xyz = xyz_matrix(bandlift.load_illuminant(illuminant), BANDS, degrees)
    xyz = PAINTS.reshape(-1, 31) @ to_xyz.T
    return 100 * xyz, xyz_to_lab(xyz, to_xyz.sum(axis=1))


def lines(layout, values):
    return "".join(layout.format(name, *row) for name, row in zip(NAMES, values, strict=True))


def cgats(header, fields, values):
    table = f"BEGIN_DATA_FORMAT\nSAMPLE_ID {fields}\nEND_DATA_FORMAT\nBEGIN_DATA\n"
    return f"IT8.7/2\n{header}\n{table}" + lines("{} {:.2f} {:.2f} {:.2f}\n", values) + "END_DATA"


def cxf(values):
    colour = '<ColorCIELab ColorSpecification="c"><L>{}</L><A>{}</A><B>{}</B></ColorCIELab>'
    objects = lines('<Object Name="{}"><ColorValues>' + colour + "</ColorValues></Object>", values)
    condition = "<Illuminant>A</Illuminant><Observer>10_Degree</Observer>"
    return f'<CxF>{objects}<ColorSpecification Id="c">{condition}</ColorSpecification></CxF>'


XYZ, LAB = "XYZ_X XYZ_Y XYZ_Z", "LAB_L LAB_A LAB_B"


@pytest.mark.parametrize(
    ("write", "illuminant", "degrees"),
    [
        (lambda xyz, lab: cgats("", LAB, lab), "D50", 2),
        (lambda xyz, lab: cgats('DESCRIPTOR "A chart (D65)"', XYZ, xyz), "D65", 2),
        (lambda xyz, lab: cgats('ILLUMINANT "D65"\nOBSERVER_ANGLE 10', LAB, lab), "D65", 10),
        (lambda xyz, lab: "Patch,L,a,b,R,G,B\n" + lines("{},{},{},{},1,2,3\n", lab), "D50", 2),
        (lambda xyz, lab: cxf(lab), "A", 10),
    ],
)
def test_a_reference_of_colours_gives_spectra_of_those_colours(
    tmp_path, write, illuminant, degrees
):
    xyz, lab = colours_of(illuminant, degrees)
    (path := tmp_path / "a.txt").write_text(write(xyz, lab))
    chart = possible_charts(path, None, BANDS)[0]
    assert chart.is_colorimetric and chart.names == tuple(NAMES)
    to_xyz = xyz_matrix(bandlift.load_illuminant(illuminant), BANDS, degrees)
    np.testing.assert_allclose(100 * chart.reflectances @ to_xyz.T, xyz, rtol=3e-3)


@pytest.mark.parametrize("illuminant", ["D50", "D65"])
def test_the_white_of_xyz_tells_an_unstated_illuminant(tmp_path, illuminant):
    xyz, _ = colours_of(illuminant)
    xyz[0] = 95 * xyz_matrix(bandlift.load_illuminant(illuminant), BANDS).sum(axis=1)
    (path := tmp_path / "a.cie").write_text(cgats("", XYZ, xyz))
    white = possible_charts(path, None, BANDS)[0].reflectances[0]
    np.testing.assert_allclose(white[4:-4], 0.95, atol=0.05)  # the other illuminant is 0.2 off


def test_cielab_in_bytes_is_refused(tmp_path):
    (path := tmp_path / "a.txt").write_text(cgats("", LAB, colours_of("D50")[1] + 128))
    with pytest.raises(InputError, match="colours that no surface has"):
        possible_charts(path, None, BANDS)


def test_a_calibration_from_colours_says_so_and_allows_for_it(tmp_path):
    (path := tmp_path / "a.txt").write_text(cgats("", LAB, colours_of("D50")[1]))
    photo = photo_of(matrix("D65"))
    calibrate(photo, chart_reference=path).save(tmp_path / "a.json")
    with pytest.warns(bandlift.Caveat, match="holds only colours"):
        cube = recover(photo, profile=tmp_path / "a.json", std=True)
    assert "chart's spectra" in cube.metadata["std_allows_for"]
    assert np.all(cube.std >= 0.06 * cube.data)
    assert at_patches(cube.data).mean() == pytest.approx(PAINTS.mean(), rel=0.03)


@pytest.mark.parametrize("gap", [9, 16])
def test_a_chart_with_a_hinge_is_read(gap):
    left, right = np.hsplit(photo_of(matrix("A")), 2)
    photo = open_photo(np.hstack([left, np.full((len(left), gap, 3), 0.004), right]))
    charts, corners = possible_charts(PARTIAL, None, BANDS), CORNERS.copy()
    corners[1:3, 0] += gap
    for patches in (find_chart(photo, charts), chart_at(photo, charts, corners)):
        expected = PAINTS.reshape(-1, 31) @ matrix("A").T + 0.004
        np.testing.assert_allclose(patches.values, expected, rtol=1e-4)


def test_uneven_light_is_evened():
    light = np.exp(0.07 * np.arange(COLUMNS) - 0.01 * (np.arange(ROWS)[:, None] - 2) ** 2) / 2
    photo = photo_of(matrix("D65"), light[..., None])
    cube = recover(photo, chart=True, chart_reference=PARTIAL, illuminant="D65")
    plain = recover(photo_of(matrix("D65") / matrix("D65").sum(axis=1)[:, None]), camera=CAMERA)
    assert hidden_error(cube) < 1.02 * hidden_error(plain)
    assert "unevenly lit" in cube.metadata["caveats"][0]
    record = cube.metadata["chart"]
    assert record["left_out"]["rmse"] < record["without"]["rmse"]


def test_a_charts_own_pixels_get_nothing_that_a_subject_would_not():
    photo = photo_of(matrix("D65"))
    both = np.vstack([photo, np.broadcast_to(photo[PITCH + 6], (4, *photo.shape[1:]))])
    cube = recover(both, chart=CORNERS, chart_reference=PARTIAL, illuminant="D65", std=True)
    on_chart, beside = (PITCH + 6, PITCH + 6), (-1, PITCH + 6)
    np.testing.assert_allclose(cube.data[on_chart], cube.data[beside], atol=1e-3)
    np.testing.assert_allclose(cube.std[on_chart], cube.std[beside], atol=1e-3)


@pytest.mark.parametrize("peaks", [[550], [450, 530, 670], range(420, 700, 40)])
def test_the_sensitivities_of_any_channels_are_fitted(peaks):
    weights = np.exp(-0.5 * ((BANDS - np.array(peaks)[:, None]) / 15) ** 2)
    weights /= weights.sum(axis=1, keepdims=True)
    profile = calibrate(photo_of(weights), chart_reference=PARTIAL, illuminant="E")
    curves = profile.camera.curves
    centres = curves @ profile.camera.wavelengths / curves.sum(axis=1)
    assert np.abs(centres - weights @ BANDS).max() < 4
    assert recover(photo_of(weights), profile=profile).shape[2] == 31


def test_a_second_lamp_is_used_only_if_it_gains(tmp_path):
    day, warm = (Capture(photo_of(matrix(name)), illuminant=name) for name in ("D65", "A"))
    options = {"chart": CORNERS, "chart_reference": PARTIAL, "camera": CAMERA}
    one, two, same = (recover(each, **options) for each in ([day], [day, warm], [day, day]))
    assert hidden_error(two) < 0.95 * hidden_error(one)
    assert "gains nothing" in same.metadata["caveats"][0]
    np.testing.assert_array_equal(same.data, one.data)

    profile = calibrate([day, warm], **options)
    profile.save(path := tmp_path / "pair.json")
    np.testing.assert_array_equal(load_profile(path).further[0].misfits, profile.further[0].misfits)
    assert hidden_error(recover([day.photo, warm.photo], profile=path)) < hidden_error(one)
    with pytest.raises(InputError, match="for 2 captures"):
        recover(day.photo, profile=path)


@pytest.mark.parametrize("kind", ["spots", "coarse"])
def test_other_known_spectra_give_a_profile(kind):
    weights, scene = matrix("A"), np.kron(PAINTS, np.ones((PITCH, PITCH, 1)))
    places = np.argwhere(np.ones((ROWS, COLUMNS)))[:, ::-1] * PITCH + 6
    known = {
        "spots": Spots(places, PAINTS.reshape(-1, 31), BANDS),
        "coarse": Cube(scene.reshape(18, 4, 24, 4, 31).mean(axis=(1, 3)), BANDS),
    }
    profile = calibrate(0.5 * scene @ weights.T, illuminant="A", **{kind: known[kind]})
    np.testing.assert_allclose(profile.response.white, 0.5 * weights.sum(axis=1), rtol=0.02)
    grey = recover(np.tile(0.2 * weights.sum(axis=1), (4, 4, 1)), profile=profile)
    assert grey.data[..., 3:-4].mean() == pytest.approx(0.4, abs=0.01)


def test_the_commands_take_a_reference(tmp_path, run):
    table = write_table(tmp_path / "a.csv", NAMES, PAINTS.reshape(-1, 31))
    np.save(photo := tmp_path / "a.npy", photo_of(matrix("A")))
    words = (photo, "--chart-reference", table, "--illuminant", "A")
    assert "H6" in run("calibrate", *words).stdout
    said = run("recover", *words, "--chart", "-o", tmp_path / "a.hdr").stderr
    assert "On 48 patches" in said


def test_a_plan_with_a_chart_gives_the_same_in_any_strips():
    options = resolve_options(chart=CORNERS, chart_reference=PARTIAL, illuminant="A", std=True)
    plan = open_plan([Capture(photo_of(matrix("A")))], pickle.loads(pickle.dumps(options)))
    whole = plan.rows(0, 96)
    strips = [plan.rows(top, top + 7) for top in range(0, 96, 7)]
    np.testing.assert_array_equal(np.vstack([strip.data for strip in strips]), whole.data)
    np.testing.assert_array_equal(np.vstack([strip.std for strip in strips]), whole.std)


@pytest.mark.parametrize("lamp", ["daylight", "fluorescent"])
def test_real_readings_and_cielab_give_no_camera_that_misses_them(data, tmp_path, lamp):
    spectra, readings = (
        np.genfromtxt(data / f"readings/sg/{name}.csv", delimiter=",")[1:, 1:].reshape(8, 12, -1)
        for name in ("reflectance", lamp)
    )
    lab = spectra_to_lab(spectra, np.arange(400.0, 701, 10), bandlift.load_illuminant("D50"))
    is_listed = np.indices((8, 12)).sum(axis=0) % 2 == 1
    rows = (
        f"{chr(65 + x)}{y + 1}," + (",".join(map(str, lab[y, x])) if is_listed[y, x] else ",,")
        for y, x in np.ndindex(8, 12)
    )
    (tmp_path / "lab.csv").write_text("\n".join(["patch,L*,a*,b*", *rows]))
    squares = np.kron(0.8 * readings / readings.max(), np.pad(np.ones((16, 16)), 2)[..., None])
    photo = np.pad(squares, ((20, 20), (20, 20), (0, 0))) + 0.004
    corners = [(20, 20), (260, 20), (260, 180), (20, 180)]
    profile = calibrate(photo, corners=corners, chart_reference=tmp_path / "lab.csv")
    found = recover(photo, profile=profile).data[30:-20:20, 30:-20:20]
    assert np.sqrt(np.mean((found - spectra)[~is_listed] ** 2)) < 0.07
