"""Every built-in method keeps the contract, and so does one from another package."""

import shutil
import sys
import tomllib
from pathlib import Path

import pytest

import bandlift
from bandlift.models._methods import METHODS
from bandlift.models.testing import MethodContract
from bandlift.models.testing._contract import GRID, scene, trained

PLUGIN = Path(__file__).parent / "plugin"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Lay the plug-in out as an installer would, and return its file of entry points."""
    project = tomllib.loads((PLUGIN / "pyproject.toml").read_text())["project"]
    record = tmp_path / "site/bandlift_wiener-1.0.dist-info"
    record.mkdir(parents=True)
    shutil.copy(PLUGIN / "bandlift_wiener.py", record.parent)
    (record / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    ((group, entries),) = project["entry-points"].items()
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (record / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(record.parent)
    return record / "entry_points.txt"


class TestBuiltIn(MethodContract):
    @pytest.fixture(params=METHODS)
    def method(self, request):
        return request.param


class TestPlugIn(MethodContract):
    @pytest.fixture
    def method(self, installed):
        return "wiener"


def test_a_plug_in_trains_and_recovers_from_the_command_line(installed, run, tmp_path):
    cube, model = bandlift.Cube(scene(1), GRID), tmp_path / "model.npz"
    bandlift.write_cube(cube, tmp_path / "scene.hdr")
    run("train", tmp_path / "scene.hdr", "-o", model, "--method", "wiener", "--set", "held-out=50")
    result = bandlift.recover(bandlift.simulate(cube), model=model)
    assert len(bandlift.load_model(model).held_out) == 50
    assert result.metadata["method"] == "wiener" and bandlift.sam(result, cube) < 12


def test_a_model_whose_method_is_not_installed_names_its_package(installed, tmp_path):
    trained("wiener").save(tmp_path / "model.npz")
    sys.path.remove(str(installed.parents[1]))
    with pytest.raises(bandlift.InputError, match=r"'wiener', .* not installed.*bandlift_wiener"):
        bandlift.load_model(tmp_path / "model.npz")


@pytest.mark.parametrize("target", ["absent:METHOD", "bandlift_wiener:fit"])
def test_a_broken_plug_in_is_named(installed, target):
    installed.write_text(f"[bandlift.methods]\nwiener = {target}")
    with pytest.raises(bandlift.InputError, match="package bandlift-wiener"):
        bandlift.train(bandlift.Cube(scene(1), GRID), "wiener")
