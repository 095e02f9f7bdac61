"""Prints the instructions of one operation on each busy path, beside its budget."""

import argparse
import math

from support import Testbed, run_main
from support.tables import text_table

from .cases import BUDGETS, CASES, read_budgets
from .counting import typical

_ROOM = 1.03
_HEADING = """\
# The most instructions for one operation of each case in cases.py, with GCC 12 on x86-64.
# `./dev budgets --update` sets each to today's count and 3% more.
"""


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev budgets", description=__doc__)
    ids = [case.id for case in CASES]
    parser.add_argument("--case", action="append", choices=ids, help="(default: all)")
    parser.add_argument("--update", action="store_true", help=f"also rewrite {BUDGETS.name}")
    arguments = parser.parse_args()
    budgets = read_budgets()
    lines = [["Case", "Instructions", "Budget", "Allocations", "Locks", "System calls", ""]]
    with Testbed("weft-budgets-") as testbed:
        gateway = testbed.gateway()
        for case in (case for case in CASES if case.id in (arguments.case or ids)):
            counts = typical(case.count(testbed, gateway))
            instructions = counts.instructions / case.batch
            if arguments.update:
                budgets[case.id] = math.ceil(_ROOM * instructions)
            rest = (counts.allocations, counts.locks, counts.system_calls)
            figures = [f"{instructions:.1f}", str(budgets.get(case.id, "none"))]
            lines.append([case.id, *figures, *(f"{n / case.batch:.3g}" for n in rest), case.title])
    print(text_table(lines))
    if arguments.update:
        entries = (f"{name} = {budgets[name]}\n" for name in ids if name in budgets)
        BUDGETS.write_text(_HEADING + "".join(entries))


if __name__ == "__main__":
    run_main(main)
