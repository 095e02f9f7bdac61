"""The lint of includes finds each kind of fault."""

import runpy

import pytest

from support import ROOT

find_faults = runpy.run_path(str(ROOT / ".ci/includes.py"))["find_faults"]

CLEAN = {
    "dataplane/low/a.h": "// Low.\n//\n// May use: nothing.\n#pragma once\n",
    "dataplane/high/b.h": '// May use:\n// dataplane/low.\n#include "dataplane/low/a.h"\n',
}


def test_a_clean_tree_has_no_faults():
    assert list(find_faults(CLEAN)) == []


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("dataplane/low/c.cc", '#include "dataplane/high/b.h"', "may not use dataplane/high"),
        ("dataplane/low/c.cc", '#include "weft/weft.h"', "may not use api/include"),
        ("dataplane/low/c.cc", "#include <grpcpp/grpcpp.h>", "points the wrong way"),
        ("dataplane/new/c.h", "#pragma once", "one file must open with"),
        ("dataplane/high/b.h", "// May use: dataplane/low.\n#pragma once", "does not use"),
        ("dataplane/low/a.h", "// May use: dataplane/high.\n#pragma once", "in a cycle"),
        ("api/libfabric/c.h", '// May use: dataplane/low.\n#include "dataplane/low/a.h"', "wrong"),
    ],
)
def test_a_fault_is_found(name, text, fault):
    assert any(fault in line for line in find_faults(CLEAN | {name: text}))
