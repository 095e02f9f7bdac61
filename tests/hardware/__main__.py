"""Checks and measures Weft between two nodes: serve on one, then run on the other.

Each end starts a gateway of its own, which trusts whoever can reach its port.
"""

import argparse
import ipaddress
import math
import os
import sys
import time
from pathlib import Path

from bench.rows import MIB
from support import LOCAL, Gateway, Testbed, run_main
from support.efa import EfaInstance

from . import node, workloads
from .report import MODEL_NOTICE
from .run import Run

_PORT = 7480  # Not 7470, where the node's own gateway may be.


def _own_ip(text: str) -> str:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        address = None
    if address is None or address.is_unspecified:
        raise argparse.ArgumentTypeError(f"{text!r} is not an IP address of this node")
    return str(address)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev hardware", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    serve = commands.add_parser("serve", help="wait for runs, until Ctrl-C")
    run = commands.add_parser("run", help="check, measure and write a report")
    for command in (serve, run):
        add = command.add_argument
        add("ip", type=_own_ip, metavar="IP", help="this node's private address")
        add("--port", type=int, default=_PORT, help=f"TCP and UDP (default: {_PORT})")
        add("--transport", choices=("efa", "verbs"), default="efa", help="(default: efa)")
        add("--pollers", type=int, default=1, help="the gateway's polling threads (default: 1)")
        add("--efa-model", type=Path, metavar="DIR", help="rehearse on the model, with one DIR")
    add = run.add_argument
    add("peer", metavar="PEER", help="the serving node, as HOST:PORT")
    add("--report", type=Path, default=Path("weft-report.md"), metavar="FILE")
    add("--seconds", type=float, default=2, help="for each kind of traffic (default: 2)")
    add("--copy-mib", type=int, default=1024, help="the size of the copy (default: 1024)")
    arguments = parser.parse_args()
    if not 0 < arguments.port < 65536:
        parser.error("--port must be from 1 to 65535")
    if arguments.command == "run":
        if arguments.copy_mib < 1 or not 0 < arguments.seconds < math.inf:
            parser.error("--seconds and --copy-mib must be above 0")
        if arguments.report.is_dir() or not os.access(arguments.report.parent, os.W_OK):
            parser.error(f"cannot write {arguments.report}")
    return arguments


def _serve(testbed: Testbed, gateway: Gateway) -> None:
    waiting = [workload.start_passive(testbed, gateway) for workload in workloads.ALL]
    for partner in waiting:
        partner.expect("ready")
    print(f"Serving until Ctrl-C. On the other node: ./dev hardware run ITS_IP {gateway.address}")
    while gateway.running:
        sys.stdout.flush()
        time.sleep(0.2)
        for index, workload in enumerate(workloads.ALL):
            if waiting[index].running:
                continue
            waiting[index].wait()
            errors = waiting[index].events("error")
            print(f"{workload.name}: {errors[0]['message'] if errors else 'done'}")
            waiting[index] = workload.start_passive(testbed, gateway)
    raise RuntimeError(f"weftd has ended:\n{gateway.log()}")


def _run(testbed: Testbed, gateway: Gateway, arguments: argparse.Namespace) -> None:
    run = Run(testbed, gateway, arguments.peer, arguments.transport, arguments.seconds)
    if run.report.modelled:
        print(MODEL_NOTICE.strip("*"))
    run.everything(arguments.copy_mib * MIB)
    arguments.report.write_text(run.report.as_markdown())
    print(f"{'Passed' if run.report.passed else 'FAILED'}. The report is in {arguments.report}")
    if not run.report.passed:
        sys.exit(1)


def main() -> None:
    arguments = _parse_arguments()
    serving = arguments.command == "serve"
    host = LOCAL
    if arguments.efa_model:
        model = arguments.efa_model.absolute()
        host = EfaInstance(model, int(serving), seed=1, profile={"devices": 4}, on=LOCAL).host
    with Testbed("weft-hardware-") as testbed:
        gateway = node.start_gateway(
            testbed, arguments.ip, arguments.port, arguments.transport, arguments.pollers, host
        )
        if serving:
            _serve(testbed, gateway)
        else:
            _run(testbed, gateway, arguments)


if __name__ == "__main__":
    run_main(main)
