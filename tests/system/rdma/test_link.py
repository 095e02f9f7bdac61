"""The verbs link by itself, on the real kernel."""

from support import BIN_DIR
from support.guest import run_in_guest


def test_the_link_works_for_a_user_with_little_locked_memory():
    program = BIN_DIR / "weft-verbs-link-test"
    result = run_in_guest(program.name, [program], root=False, memlock=1 << 21)
    assert result.status == 0, result.output
    assert "2 tests" in result.output
