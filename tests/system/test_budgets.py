"""The busy paths stay as short as they are. Callgrind counts, so nothing here is timed."""

import platform

import pytest

from guards.cases import CASES, read_budgets
from guards.counting import typical


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_an_operation_keeps_to_its_budget(testbed, gateway, tool, case):
    tool("valgrind")
    if platform.machine() != "x86_64":
        pytest.skip("the budgets are those of x86-64")

    batches = case.count(testbed, gateway)

    usual = typical(batches)
    if case.on_one_node:
        assert (usual.allocations, usual.locks, usual.system_calls) == (0, 0, 0)
    if case.on_one_node and case.loop == "calls":
        # The first batch pairs the endpoints, which shows that all three would be seen.
        assert min(batches[0].allocations, batches[0].locks, batches[0].system_calls) > 0
    budget = read_budgets()[case.id]
    # A gain of more than a tenth is worth keeping, and a count near 0 is a broken count.
    assert 0.9 * budget <= usual.instructions / case.batch <= budget, (
        "if the change is meant, run ./dev budgets --update"
    )
