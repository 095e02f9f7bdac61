"""Tests that boot a Soft-RoCE guest. They run only when this folder is named."""

import pytest

from support.guest import guest_unavailable


@pytest.fixture(autouse=True)
def _needs_a_guest():
    if reason := guest_unavailable():
        pytest.skip(reason)
