"""The conformance suite's path between nodes, over the verbs link on Soft-RoCE."""

from support import BIN_DIR, BUILD_DIR
from support.guest import run_in_guest

PROGRAMS = [BIN_DIR / "weftd", BIN_DIR / "weftctl", BUILD_DIR / "tests/conformance_test"]
# Too many bytes for an emulated machine, or timeouts of a second, which it can miss unaided.
LEFT_OUT = ["Huge", "EverySize", "AFlood", "OperationsInFlight", "ALostGateway", "SilenceFails"]
# Each test takes seconds to start here, and these never reach the link.
LEFT_OUT += ["NothingCrosses", "BadCalls", "AWaitThat", "ARequestThatCannot"]
# Thousands of round trips, or tens of megabytes.
LEFT_OUT += ["EveryCombination", "EveryAtomic", "AgreesWith", "DataArrives", "ThousandsOf"]
LEFT_OUT += ["MemoryThatIs", "AtomicsThatAreSent", "PastTheBound", "Vectors", "EveryKindOfRecord"]
LEFT_OUT += ["FencesOrder", "AnOrdered", "ANotification", "MoreRequests", "LocalAndRemote"]
LEFT_OUT += ["AStaleKey", "EventLoops"]


def test_conformance_over_verbs(seed):
    left_out = ":".join(f"*.{name}*" for name in LEFT_OUT)
    result = run_in_guest(
        f"WEFT_BIN_DIR=/bin WEFT_TEST_TRANSPORT=verbs WEFT_TEST_SEED={seed} "
        f"conformance_test --gtest_color=no '--gtest_filter=*/OtherNode-{left_out}'",
        PROGRAMS,
        timeout=900,
    )
    print(result.output)
    assert result.status == 0
    assert "[       OK ] Conformance.BothEndsKnowThePeersNameAndTransport" in result.output
