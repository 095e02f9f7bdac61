"""The guest itself, shown to work with rdma-core's own programs."""

import pytest

from support.guest import DEVICE, GID_INDEX, GuestError, run_in_guest

PINGPONG = f"ibv_ud_pingpong -d {DEVICE} -g {GID_INDEX} -s 4000 -n 100 -c"
EXCHANGE = f"""
{PINGPONG} &
until netstat -ltn | grep -q :18515; do kill -0 $! || exit; usleep 10000; done
{PINGPONG} 127.0.0.1 && wait $!
"""


def test_datagrams_cross_soft_roce():
    result = run_in_guest(f"id -u; echo $(ls /sys/class/net); {EXCHANGE}", ["ibv_ud_pingpong"])
    assert result.status == 0, result.output
    assert result.output.splitlines()[:2] == ["0", "dummy0 lo"]
    assert result.output.count("100 iters in") == 2
    assert "invalid data" not in result.output


def test_a_user_is_held_to_the_memlock_limit():
    script = f"id -u; ulimit -l; {EXCHANGE} ulimit -l 0; {PINGPONG}; exit 42"
    result = run_in_guest(script, ["ibv_ud_pingpong"], root=False, memlock=64 << 10)
    assert result.status == 42, result.output
    assert result.output.splitlines()[:2] == ["1000", "64"]
    assert result.output.count("100 iters in") == 2
    assert "Couldn't register MR" in result.output


def test_a_script_that_never_ends_is_cut_short():
    with pytest.raises(GuestError, match="still running after 2 s"):
        run_in_guest("sleep 1000", timeout=2)
