import gc
import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings
from jitter import Jitter
from numba.core import event

from bandlift._compiled import NOTICE
from bandlift.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
gc.set_threshold(50_000)  # as the command does: Numba leaves very many objects to look through
event.unregister("numba:compile", NOTICE)  # its message would land in whichever test compiles


# Left out of `make test`, to keep it short. `make test-all` runs them.
SLOW = (
    "evaluation/test_benchmark.py",
    "test_a_signal_before_every_change_to_the_disk",
    "test_a_clip_killed_again_and_again",
    "with_a_worker_killed",
    "test_a_clip_redoes_only_the_windows_that_changed",
    "test_the_whole_sampler_keeps_the_joint_distribution",
    "test_a_reader_can_follow[filter-wheel]",
    "test_a_reader_can_follow[own-spectra]",
)


def pytest_addoption(parser):
    parser.addoption("--jitter", type=int, metavar="SEED", help="move scenes and photos by 1e-6")


def pytest_configure(config):
    if (seed := config.getoption("jitter")) is not None:
        config.pluginmanager.register(Jitter(seed))


def pytest_collection_modifyitems(items):
    for item in items:
        if any(name in item.nodeid for name in SLOW):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def data():
    """The folder of real, third-party data."""
    folder = os.environ.get("BANDLIFT_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs real data: set BANDLIFT_DATA (see CONTRIBUTING.md)")
    return Path(folder).resolve()


@pytest.fixture
def run():
    """Run the command line in this process, and check its exit status."""

    def invoke(*words, status=0):
        result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke
