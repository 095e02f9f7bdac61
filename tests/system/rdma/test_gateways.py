"""Two real gateways over the verbs link, on the kernel's Soft-RoCE, as an ordinary user."""

import json
import re

from support import BIN_DIR
from support.exercise import PROGRAM
from support.guest import run_in_guest

MIB = 1 << 20
PROGRAMS = [BIN_DIR / "weftd", BIN_DIR / "weftctl", PROGRAM]

# Gateway N listens on port 747N. Each line that a test reads starts with a label.
TWO_GATEWAYS = """
set -e
trap 'sed "s/^/log /" /tmp/*.log' EXIT
ctl() { n=$1; shift; weftctl --gateway 127.0.0.1:747$n "$@"; }
exercise() { n=$1; shift; WEFT_SOCKET=/tmp/$n/weft.sock weft-exercise "$@"; }
metrics() { wget -q -O - http://127.0.0.1:947$1/metrics; }
await() { until grep -qs "$1" "$2"; do kill -0 $3; usleep 50000; done; }
say() { label=$1; shift; "$@" > said 2>> said.log; echo "$label $(tr -d '\\n' < said)"; }
policy() { for n in 1 2; do ctl $n update fabric default --transport-policy $1; done; }

echo "user $(id -u)"
for n in 1 2; do
  weftd --dev --state-dir /tmp/$n --listen 127.0.0.1:747$n --metrics-listen 127.0.0.1:947$n \\
    2> /tmp/$n.log &
  await ' ready$' /tmp/$n.log $!
done
"""

TRAFFIC = """
policy shm,verbs
head -c 8388608 /dev/urandom > bytes
ctl 1 put bytes default/default/r
say copy ctl 1 copy default/default/r 127.0.0.1:7472/default/default/r -o json
ctl 2 cat default/default/r | cmp - bytes

stream() {
  name=$1; shift
  exercise 2 receive --name=$name --seed=SEED "$@" > $name.log &
  await ready $name.log $!
  exercise 1 send --peer=127.0.0.1:7472/default/default/$name --seed=SEED "$@" > sender.log
  wait $!
  say $name-sent tail -1 sender.log
  say $name-received tail -1 $name.log
}
stream small --count=2000 --max_size=2000
stream large --count=30 --max_size=1000000
exercise 1 rma --region=127.0.0.1:7472/default/default/r --seed=SEED --count=20 > rma.log
metrics 1 | grep -e ^weft_link_bytes_total -e ^weft_rail_rebuilds_total
"""

REFUSAL = """
policy shm,verbs
if ctl 1 ping 127.0.0.1:7472 --count 1 2> refusal; then exit 1; fi
say refusal cat refusal
policy shm,verbs,udp
say ping ctl 1 ping 127.0.0.1:7472 --count 1 -o json
metrics 1 | grep ^weft_peer_fallback
"""


def run(script, memlock):
    result = run_in_guest(TWO_GATEWAYS + script, PROGRAMS, root=False, memlock=memlock)
    assert result.status == 0, result.output
    print(result.output)
    said = dict(line.rsplit(" ", 1) for line in result.output.splitlines() if line[:5] == "weft_")
    said |= dict(line.split(" ", 1) for line in result.output.splitlines() if " " in line)
    assert said["user"] == "1000"
    return said


def series(said, pattern):
    return [float(value) for name, value in said.items() if re.match(pattern, name)]


def test_a_copy_and_tagged_messages_verify(seed):
    said = run(TRAFFIC.replace("SEED", str(seed)), memlock=64 * MIB)

    assert json.loads(said["copy"])["transport"] == "verbs"
    for name, count in (("small", 2000), ("large", 30)):
        sent, received = (json.loads(said[f"{name}-{end}"]) for end in ("sent", "received"))
        assert (sent["transport"], sent["operations"]) == ("verbs", count)
        assert (received["operations"], received["bytes"]) == (count, sent["bytes"])
    assert sum(series(said, r'weft_link_bytes_total.*transport="verbs"')) > 8 * MIB
    assert series(said, r'weft_link_bytes_total.*transport="udp"') == [0, 0]
    assert series(said, "weft_rail_rebuilds_total") == [0]


def test_a_low_memlock_limit_is_named_with_the_need_and_the_fix():
    said = run(REFUSAL, memlock=64 << 10)

    for part in ("memlock limit", "64 KiB", "needs", "LimitMEMLOCK"):
        assert part in said["refusal"]
    assert json.loads(said["ping"])["transport"] == "udp"
    assert series(said, "weft_peer_fallback") == [1]
