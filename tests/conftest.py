import os
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from bandlift.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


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
