"""The tests that every photo method must pass, for authors of methods. Needs pytest."""

import pytest

pytest.register_assert_rewrite("bandlift.models.testing._contract")

from bandlift.models.testing._contract import MethodContract  # noqa: E402

__all__ = ["MethodContract"]
