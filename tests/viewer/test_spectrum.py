"""Regions' spectra, in Python and from the spectrum command."""

import csv
import io

import numpy as np
import pytest
from PIL import Image

import bandlift
from bandlift import Cube, Flag, InputError
from bandlift.analysis import _regions as regions
from bandlift.analysis._regions import region_spectrum
from bandlift.cube import Z_90
from bandlift.sensors._colorimetry import spectra_to_lab
from bandlift.sensors._illuminant import standard_illuminant


@pytest.fixture
def saved(chart, tmp_path):
    bandlift.write_cube(chart, tmp_path / "chart.hdr")
    return tmp_path / "chart.hdr"


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def values_of(row):
    return np.array([row[str(wavelength)] for wavelength in range(400, 701, 10)], float)


def test_a_region_averages_its_error_bars_in_any_strips(chart, monkeypatch):
    monkeypatch.setattr(regions, "_STRIP_VALUES", 1000)
    chart.data[3, 4], chart.data[5, 5, 2] = np.nan, np.nan
    spectrum = region_spectrum(chart, (2, 1, 8, 9))
    data, std = chart.data[1:10, 2:10], chart.std[1:10, 2:10]
    np.testing.assert_allclose(spectrum.mean, np.nanmean(data, (0, 1)), rtol=1e-5)
    np.testing.assert_allclose(spectrum.spread, np.nanstd(data, (0, 1)), rtol=1e-4)
    np.testing.assert_allclose(spectrum.std, np.nanmean(std + 0 * data, (0, 1)), rtol=1e-5)
    assert (spectrum.pixels, spectrum.flags) == (71, Flag.CLIPPED)


def test_a_mask_takes_only_its_pixels(chart):
    mask = np.random.default_rng(0).random((40, 60)) < 0.01
    spectrum = region_spectrum(chart, mask)
    np.testing.assert_allclose(spectrum.mean, chart.data[mask].mean(0), rtol=1e-5)


@pytest.mark.parametrize(
    ("region", "message"),
    [
        ((60, 0), "x runs from 0 to 59 and y from 0 to 39"),
        ((-1, 0), "x runs from 0 to 59"),
        ((50, 30, 10, 11), "y from 0 to 39"),
        ((5, 5, 0, 3), "empty"),
        ((1.5, 2), "whole pixels"),
        (np.zeros((40, 60), bool), "no pixels"),
        (np.ones((60, 40), bool), "60 x 40 pixels but the mask is 40 x 60"),
    ],
)
def test_a_bad_region_says_what_is_possible(chart, region, message):
    with pytest.raises(InputError, match=message):
        region_spectrum(chart, region)


def test_csv_holds_spectra_error_bars_and_cielab(run, saved, chart):
    where = ["--point", "13,27", "--rectangle", "20,10,10,10", "--name", "=1+1", "--name", "b"]
    point, std, mean, _, spread = rows_of(
        run("spectrum", saved, *where, "--illuminant", "A").stdout
    )
    assert point["label"] == "'=1+1"
    assert [row["statistic"] for row in (std, mean, spread)] == ["std", "mean", "spread"]
    np.testing.assert_allclose(values_of(point), chart.data[27, 13], rtol=1e-6)
    np.testing.assert_allclose(values_of(std), chart.std[27, 13], rtol=1e-6)
    lab = spectra_to_lab(values_of(mean), chart.wavelengths, standard_illuminant("A"))
    assert [float(mean[key]) for key in ("L*", "a*", "b*")] == pytest.approx(lab, abs=0.01)


def test_a_label_image_gives_a_row_and_a_line_for_each_region(run, saved, chart, tmp_path):
    labels = np.zeros((40, 60), np.uint16)
    labels[:10, :10], labels[5, 5], labels[39, 59] = 7, 300, 300
    Image.fromarray(labels).save(tmp_path / "labels.png")
    outputs = [
        word for kind in ("csv", "png", "svg", "pdf") for word in ("-o", tmp_path / f"a.{kind}")
    ]
    run("spectrum", saved, "--labels", tmp_path / "labels.png", *outputs)
    means = [row for row in rows_of((tmp_path / "a.csv").read_text()) if row["statistic"] == "mean"]
    assert [(row["label"], row["pixels"]) for row in means] == [
        ("region 7", "99"),
        ("region 300", "2"),
    ]
    np.testing.assert_allclose(values_of(means[1]), chart.data[labels == 300].mean(0), rtol=1e-5)
    assert "region 300" in (tmp_path / "a.svg").read_text(encoding="utf-8")
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("shift", "gain", "cause"), [(600, 1, "1000-1300 nm"), (0, 4095, "counts")]
)
def test_cielab_is_left_out_where_it_has_no_meaning(run, chart, tmp_path, shift, gain, cause):
    bandlift.write_cube(Cube(chart.data * gain, chart.wavelengths + shift), tmp_path / "a.npz")
    words = ["spectrum", tmp_path / "a.npz", "--point", "1,1"]
    assert "L*" not in run(*words).stdout
    assert cause in run(*words, "--illuminant", "A", status=2).stderr


def test_a_refusal_writes_nothing(run, saved, tmp_path):
    table = tmp_path / "a.csv"
    run("spectrum", saved, "--point", "1,1", "-o", table, "-o", tmp_path / "a.doc", status=2)
    assert "--point" in run("spectrum", saved, "-o", table, status=2).stderr
    assert "mixture" in run("spectrum", saved, "--point", "1,1", "--metamers", 3, status=2).stderr
    Image.fromarray(np.arange(2400, dtype=np.uint16).reshape(40, 60) % 60).save(tmp_path / "l.png")
    run(
        "spectrum",
        saved,
        "--labels",
        tmp_path / "l.png",
        "-o",
        table,
        "-o",
        tmp_path / "a.png",
        status=2,
    )
    assert not table.exists()


def test_metamers_match_under_the_photos_lamp_and_part_under_another(run, chart, tmp_path):
    bandlift.write_cube(bandlift.recover(bandlift.simulate(chart)), tmp_path / "a.npz")

    def shifts(*lamp):
        result = run("spectrum", tmp_path / "a.npz", "--point", "25,15", "--metamers", 9, *lamp)
        return [
            float(row["dE00"]) for row in rows_of(result.stdout) if "metamer" in row["statistic"]
        ]

    assert shifts() == pytest.approx([0] * 9, abs=0.05)
    assert np.median(shifts("--illuminant", "FL11")) > 0.3


def coverages(truth, boxes, noise=0.0):
    """The share of bands inside the 90% interval: as given, and if pixels were independent."""
    estimate = bandlift.recover(bandlift.simulate(truth, noise=noise), noise=noise, std=True)
    found = [region_spectrum(estimate, box) for box in boxes]
    errors = [s.mean - region_spectrum(truth, s.box).mean for s in found]
    scores = np.abs(errors) / [Z_90 * s.std for s in found]
    shares = np.mean(scores <= 1), np.mean(scores * np.sqrt(found[0].pixels) <= 1)
    print(f"coverage {shares[0]:.1%}; if independent {shares[1]:.1%}")
    return shares


def test_error_bars_cover_the_patches_of_a_photographed_chart(data):
    truth = bandlift.read_cube(data / "cave" / "stuffed_toys_ms")  # the model never saw its chart
    boxes = [(124 + 46 * i, 321 + 45 * j, 20, 20) for i in range(6) for j in range(4)]
    shared, independent = coverages(truth, boxes)
    assert 0.75 < shared < 0.99
    assert independent < 0.3


def test_error_bars_cover_noisy_patches_of_munsell_chips(data):
    chips = np.loadtxt(data / "spectra" / "test-only" / "munsell.reflect").reshape(-1, 1, 101)[::3]
    chips = Cube(chips, np.arange(380, 781, 4)).resampled(np.arange(400, 701, 10))
    truth = Cube(chips.data.repeat(64, axis=1), chips.wavelengths)
    shared, independent = coverages(truth, [(0, y, 64, 1) for y in range(len(chips.data))], 0.002)
    assert 0.8 < shared < 0.995
    assert independent < 0.5
