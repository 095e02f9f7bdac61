"""Who owns which memory, and for how long: views, pins, closing, fork() and exit."""

import gc
import signal
import weakref

import numpy as np
import pytest

import weft
from support import TIMEOUT, wait_until

LONG = 1 << 20


def is_pinned(buffer):
    try:
        buffer.append(0)
    except BufferError:
        return True
    buffer.pop()
    return False


def mapped_regions():
    with open("/proc/self/maps") as maps:
        return maps.read().count("weft-region")


def test_views_share_the_regions_memory(local):
    owned, opened = local.region(4096)
    np.frombuffer(owned, np.int32)[1] = 7
    assert opened.array(np.int32, (2, 2)).tolist() == [[0, 7], [0, 0]]
    assert np.shares_memory(owned.array(), np.asarray(owned))


def test_a_region_of_another_node_has_no_view(distant):
    _owned, opened = distant.region(4096, fabric_access=weft.Access.READ)
    assert (opened.mapped, opened.size, opened.access) == (False, 4096, weft.Access.READ)
    with pytest.raises(weft.NotSupportedError, match="Endpoint.read"):
        opened.array()


@pytest.mark.parametrize(
    "view_of",
    [weft.Region.array, memoryview, lambda it: np.ndarray(4096, "u1", it)],
    ids=["array", "memoryview", "ndarray"],
)
def test_a_view_outlives_its_region_and_then_frees_the_memory(domain, view_of):
    gc.collect()
    before = mapped_regions()
    with domain.create_region(4096, "r") as region:
        view = view_of(region)
        view[5] = 9
    with pytest.raises(weft.NotFoundError):
        domain.open_region("r")
    with pytest.raises(weft.ClosedError):
        region.view()
    del region
    domain.close()
    view[6] = 1
    assert bytes(view[4:7]) == b"\0\x09\1"
    assert mapped_regions() == before + 1
    del view
    wait_until(lambda: mapped_regions() == before, "the region to be unmapped")


def test_a_buffer_is_pinned_until_its_operation_ends(local):
    buffer = bytearray(4)
    receive = local.b.post_receive(buffer)
    with pytest.raises(TimeoutError) as caught:
        receive.wait(0.01)
    assert caught.value.operation is receive
    assert is_pinned(buffer) and not receive.done()
    local.a.send(local.to_b, b"late")
    wait_until(receive.done, "the receive")
    assert buffer == b"late" and not is_pinned(buffer) and not receive.cancel()


def test_a_buffer_lives_on_when_all_else_lets_go(local):
    message, got = np.full(LONG, 7, "u1"), np.zeros(LONG, "u1")
    alive = weakref.ref(message)
    local.a.post_send(local.to_b, message)
    del message
    gc.collect()
    assert alive() is not None
    local.b.receive(got, timeout=TIMEOUT)
    assert (got == 7).all()
    wait_until(lambda: local.a.send(local.to_b, b"") and alive() is None, "the buffer to go")


def test_a_blocking_call_that_times_out_is_withdrawn_or_keeps_its_pin(local):
    buffer = bytearray(LONG)
    with pytest.raises(weft.TimedOutError, match="withdrawn") as caught:
        local.b.receive(buffer, timeout=0.01)
    assert caught.value.operation is None and not is_pinned(buffer)

    local.a.send(local.to_b, b"hello")
    assert local.b.receive(buffer, timeout=TIMEOUT).size == 5
    with pytest.raises(weft.TimedOutError, match="still has") as caught:
        local.a.send(local.to_b, buffer, timeout=0.01)
    assert is_pinned(buffer)
    local.b.receive(bytearray(LONG), timeout=TIMEOUT)
    assert caught.value.operation.wait(TIMEOUT).size == LONG
    assert not is_pinned(buffer)


def test_a_full_queue_refuses_posts_and_holds_blocking_calls(domain):
    endpoint = domain.create_endpoint(receive_queue_size=16)
    receives = [endpoint.post_receive(bytearray(1)) for _ in range(16)]
    buffer = bytearray(1)
    with pytest.raises(weft.TryAgainError):
        endpoint.post_receive(buffer)
    with pytest.raises(weft.TimedOutError, match="no room"):
        endpoint.receive(buffer, timeout=0.01)
    assert not is_pinned(buffer)
    assert receives[0].cancel()
    with pytest.raises(weft.CancelledError):
        receives[0].wait()
    endpoint.post_receive(buffer)


def test_a_domain_closes_what_it_made_only_by_force(gateway, domain):
    buffer, memory = bytearray(1), bytearray(1)
    endpoint, region = domain.create_endpoint("e"), domain.create_region(1, "r")
    registration, receive = domain.register(memory), endpoint.post_receive(buffer)
    with pytest.raises(weft.BusyError, match="3 endpoints, regions or registrations"):
        domain.close()
    assert not domain.closed and not endpoint.closed
    domain.close(force=True)
    assert endpoint.closed and region.closed and registration.closed
    assert not is_pinned(buffer) and not is_pinned(memory)
    with pytest.raises(weft.CancelledError):
        receive.wait()
    for call in (domain.create_endpoint, endpoint.notification, lambda: endpoint.receive(buffer)):
        with pytest.raises(weft.ClosedError):
            call()
    with weft.attach(socket=gateway.socket) as again:
        again.create_endpoint("e")
        again.create_region(1, "r")


def test_closing_with_a_silent_gateway_still_ends_every_wait(gateway):
    with weft.attach(socket=gateway.socket, timeout=1) as domain:
        endpoint = domain.create_endpoint()
        receive = endpoint.post_receive(bytearray(1))
        gateway.process.send_signal(signal.SIGSTOP)
        with pytest.raises(weft.GatewayUnavailableError):
            endpoint.close()
        gateway.process.send_signal(signal.SIGCONT)
        with pytest.raises((weft.CancelledError, weft.OutcomeUnknownError)):
            receive.wait(TIMEOUT)


def test_dropping_an_endpoint_closes_it(domain):
    buffer = bytearray(1)
    domain.create_endpoint("e").post_receive(buffer)
    wait_until(lambda: not is_pinned(buffer), "the endpoint to close")
    domain.create_endpoint("e")


def test_a_forked_child_gets_errors_and_harms_nothing(script):
    program = script("""
        import asyncio, gc, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        domain = weft.attach()
        a, b = domain.create_endpoint("a"), domain.create_endpoint("b")
        to_b, region = a.resolve("b"), domain.create_region(4096, "r")
        view, got = region.view(), bytearray(1 << 20)
        view[0] = 5
        registration, grant = domain.register(bytearray(b"x")), b.grant(region)
        receive = b.post_receive(got)
        waiters = [threading.Thread(target=receive.wait) for _ in range(3)]
        for waiter in waiters:
            waiter.start()

        for ending in ("close", "drop", "exit"):
            if (child := os.fork()) == 0:
                uses = [
                    domain.create_endpoint, lambda: domain.open_region("r"), region.view,
                    lambda: a.send(to_b, b""), lambda: a.resolve("b"), lambda: to_b.name,
                    receive.wait, receive.done, receive.cancel, b.notification,
                    lambda: asyncio.run(b.receive_async(got)),
                ]
                for use in uses:
                    try:
                        use()
                        os._exit(2)
                    except weft.ClosedError as error:
                        assert "fork" in str(error)
                assert view[0] == 5
                if ending == "close":
                    for handle in (grant, registration, region, a, b, domain):
                        handle.close()
                if ending == "drop":
                    del domain, a, b, to_b, region, view, registration, grant, receive, use, uses
                    gc.collect()
                with weft.attach() as own:
                    assert own.open_region("r").view()[0] == 5
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0

        a.send(to_b, b"\\7" * len(got))
        for waiter in waiters:
            waiter.join()
        assert got == b"\\7" * len(got)
        for key, expected in ((registration.key, b"x"), (grant.key, b"\\5")):
            a.read(weft.RemoteMemory(to_b, key), byte := bytearray(1))
            assert byte == expected
    """)
    assert (program.wait(), program.log()) == (0, "")


def test_a_program_exits_cleanly_with_daemon_threads_waiting(script, domain):
    endpoint = domain.create_endpoint("parent")
    program = script("""
        import threading, time
        endpoint = weft.attach().create_endpoint()
        def wait():
            while True:
                try:
                    endpoint.receive(bytearray(1), timeout=0.001)
                except TimeoutError:
                    pass
        class SlowToGo:
            def __del__(self, sleep=time.sleep):
                sleep(0.05)  # The threads ask for the GIL while the interpreter exits.
        sys.modules["slow"] = SlowToGo()
        for _ in range(3):
            threading.Thread(target=wait, daemon=True).start()
        endpoint.send(endpoint.resolve("parent"), b"bye")
        sys.stdin.readline()
    """)
    assert endpoint.receive(bytearray(3), timeout=TIMEOUT).size == 3
    program.tell("")
    assert (program.wait(), program.log()) == (0, "")


WAITS = {
    "receive": "a.receive(buffer)",
    "wait": "a.post_receive(buffer).wait()",
    "behind a thread": "in_thread(a.post_receive(buffer).wait); a.receive(bytearray(1))",
    "send": "a.send(to_b, buffer)",
    "room": "[a.post_receive(buffer) for _ in range(16)]; a.receive(buffer)",
    "notification": "a.notification()",
    "resolve": "a.resolve('nobody', timeout=None)",
    "attach": "weft.attach(socket=os.environ['WEFT_SOCKET'] + '.absent', timeout=None)",
    "gateway": "stop_gateway(); domain.create_region(1)",
    "asyncio": "asyncio.run(a.receive_async(buffer))",
}
STILL_PINNED = {"wait", "behind a thread", "room"}


def test_ctrl_c_ends_every_wait(script, gateway):
    program = script(
        """
        import asyncio, contextlib, pathlib, signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        gateway, domain = int(sys.argv[1]), weft.attach(timeout=None)

        def in_thread(wait):
            def run():
                with contextlib.suppress(weft.CancelledError):
                    wait()
            threading.Thread(target=run).start()

        def stop_gateway():
            os.kill(gateway, signal.SIGSTOP)
            # Its threads stop one by one, and any of them might still answer.
            tasks = pathlib.Path(f"/proc/{gateway}/task")
            while not all(") T " in stat.read_text() for stat in tasks.glob("*/stat")):
                os.sched_yield()

        def announce(number):
            while ") S " not in pathlib.Path("/proc/self/stat").read_text():
                time.sleep(0.01)
            # One write, or the main thread's answer could come between the words and their newline.
            os.write(1, b"waiting %d\\n" % number)

        for number, statement in enumerate(sys.argv[2:]):
            with domain.create_endpoint(receive_queue_size=16) as a, domain.create_endpoint() as b:
                to_b, buffer = a.resolve(b.name), bytearray(1 << 20)
                a.send(to_b, b"")
                b.receive(buffer)
                # The delay lets it get past any short sleep on the way to the wait itself.
                threading.Timer(0.2, announce, [number]).start()
                try:
                    exec(compile(statement, "wait", "exec"))
                except KeyboardInterrupt:
                    os.kill(gateway, signal.SIGCONT)
                    try:
                        buffer.clear()
                        print(f"free {number}")
                    except BufferError:
                        print(f"pinned {number}")
        """,
        gateway.process.pid,
        *WAITS.values(),
    )
    expected = []
    for number, name in enumerate(WAITS):
        expected.append(f"waiting {number}")
        wait_until(lambda: expected[-1] in program.log() or not program.running, name)
        program.send_signal(signal.SIGINT)
        expected.append(f"{'pinned' if name in STILL_PINNED else 'free'} {number}")
    assert (program.wait(), program.log().splitlines()) == (0, expected)
