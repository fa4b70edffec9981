"""Each tutorial runs as it is written, and makes the pictures that it shows."""

import runpy
from pathlib import Path

import pytest

from bandlift.cli import main

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "scripts/run_tutorials.py"))


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    main(["demo", "--samples", "-o", str(folder)], standalone_mode=False)
    return folder


@pytest.mark.parametrize("page", SCRIPT["PAGES"], ids=lambda page: page.stem)
def test_a_reader_can_follow(page, samples, monkeypatch):
    monkeypatch.chdir(samples)
    pictures = SCRIPT["follow"](page)
    assert pictures and all(picture.is_file() for picture in pictures)
