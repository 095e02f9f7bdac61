"""Tests of the Helm chart, which need helm. They run only when this folder is named."""

import pytest

from cluster.tools import helm_unavailable


@pytest.fixture(autouse=True)
def _needs_helm():
    if reason := helm_unavailable():
        pytest.skip(reason)
