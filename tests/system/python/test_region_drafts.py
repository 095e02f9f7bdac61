"""A program's region that nobody sees until the program commits it."""

import signal

import pytest

import weft
from support import TIMEOUT, wait_until

MIB = 1 << 20
REGION = "default/default/r"

either_kind = pytest.mark.parametrize("retain", [False, True], ids=["unretained", "retained"])


def cat(gateway):
    return gateway.ctl("cat", REGION, text=False).stdout


def holdings(gateway):
    usage = gateway.ctl_json("get", "domain", "default/default")["usage"]
    return usage["registered_bytes"], gateway.ctl_json("get", "node")["region_used_bytes"]


def files(gateway):
    return list((gateway.state_dir / "regions").glob("weft-*"))


@either_kind
def test_a_draft_appears_when_it_is_committed(gateway, remote, domain, distant, retain):
    draft = domain.draft_region(MIB, "r", retain=retain, fabric_access=weft.Access.READ)
    receive = distant.a.post_receive(draft)
    send = distant.b.post_send(distant.to_a, b"x" * MIB)
    wait_until(lambda: send.done() & receive.done(), "the bytes")

    assert gateway.ctl_json("list", "regions") == []
    assert remote.ctl("copy", f"{gateway.address}/{REGION}", REGION, check=False).returncode == 3
    with pytest.raises(weft.NotFoundError):
        domain.open_region("r")
    with pytest.raises(weft.AlreadyExistsError):
        domain.draft_region(1, "r")
    with pytest.raises(weft.InvalidArgumentError, match="commit it first"):
        distant.a.grant(draft)
    assert holdings(gateway) == (MIB, MIB if retain else 0)

    draft.commit()
    draft.commit()

    opened, into = distant.far.open_region(f"{gateway.address}/{REGION}"), bytearray(MIB)
    distant.b.read(opened, into, timeout=TIMEOUT)
    assert (into.count(b"x"), opened.access) == (MIB, weft.Access.READ)
    distant.a.write(draft, b"y")
    gateway.restart()
    domain.create_endpoint()  # Waits until the program is back.
    assert cat(gateway) == b"y" + b"x" * (MIB - 1)

    draft.close()
    assert len(gateway.ctl_json("list", "regions")) == len(files(gateway)) == retain


@either_kind
def test_a_draft_whose_program_dies_or_closes_it_leaves_nothing(gateway, domain, script, retain):
    filler = script(f"""
        draft = weft.attach().draft_region({MIB}, "r", retain={retain})
        draft.view()[: {MIB // 2}] = b"x" * {MIB // 2}
        print("half")
        input()
    """)
    wait_until(lambda: "half" in filler.log(), "the first half")

    filler.kill()

    domain.draft_region(MIB, "r", retain=retain).close()
    wait_until(lambda: holdings(gateway) == (0, 0), "the memory to be freed")
    assert (gateway.ctl_json("list", "regions"), files(gateway)) == ([], [])


@either_kind
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_a_draft_outlives_a_restart_of_its_gateway(gateway, domain, retain, number):
    draft = domain.draft_region(2, "r", retain=retain)
    draft.view()[:1] = b"a"

    gateway.stop(number)
    assert files(gateway) == []
    draft.view()[1:] = b"b"
    gateway.start()
    domain.create_endpoint()  # Waits until the program is back.

    assert gateway.ctl_json("list", "regions") == []
    assert holdings(gateway) == (2, 2 if retain else 0)
    draft.commit()
    assert cat(gateway) == b"ab"


def test_a_draft_obeys_quotas_and_the_budget(testbed):
    gateway = testbed.gateway("--region-budget", "2MiB")
    gateway.ctl("update", "domain", "default/default", "--max-registered", "4MiB")
    with weft.attach(socket=gateway.socket) as domain:
        with pytest.raises(weft.ResourceExhaustedError, match="quota"):
            domain.draft_region(5 * MIB, "r")
        with pytest.raises(weft.ResourceExhaustedError, match="budget"):
            domain.draft_region(3 * MIB, "r", retain=True)
        with pytest.raises(weft.InvalidArgumentError, match="name"):
            domain.draft_region(1, "../r", retain=True)
        with pytest.raises(weft.InvalidArgumentError, match="not a draft"):
            domain.create_region(1).commit()
        with domain.draft_region(MIB, retain=True) as unnamed:
            unnamed.commit()
    assert gateway.ctl_json("get", "region", unnamed.name)["retain"]
