"""Starts two gateways, moves messages and a file through them, and shows the counters."""

import argparse
import contextlib
import hashlib
import os
import shlex
import subprocess
import sys
import textwrap
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

from support import BIN_DIR, LOCAL, Event, Exercise, Gateway, Testbed, clean_environment, run_main
from support.efa import EfaModel
from support.tables import text_table

FABRIC = "demo"
DOMAIN = f"{FABRIC}/app"
FILE_REGION = f"{DOMAIN}/file"
SCRATCH_REGION = f"{DOMAIN}/scratch"
MIB = 1 << 20
# Time for a file of any size that fits on the disk.
FILE_TIMEOUT = 3600


def heading(text: str) -> None:
    print(f"\n\033[1m{text}\033[0m" if sys.stdout.isatty() else f"\n{text}", flush=True)


def size_text(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"


def short(path: Path) -> str:
    """The path as it would be typed here."""
    here = Path.cwd()
    return shlex.quote(f"./{path.relative_to(here)}" if here in path.parents else str(path))


class Demo:
    def __init__(self, testbed: Testbed, on_model: bool) -> None:
        self.testbed = testbed
        heading("1. Start two gateways")
        hosts = [LOCAL, LOCAL]
        if on_model:
            print("  Each has four devices of a software model of EFA.")
            print("  Every time and rate between A and B is the model's, and not EFA's.")
            model = EfaModel(testbed.directory / "efa")
            hosts = [model.instance(devices=4).host for _ in hosts]
        self.a, self.b = (
            testbed.gateway(*(testbed.regions_in_memory() if on_model else ()), host=host)
            for host in hosts
        )
        self.a.host = self.b.host = LOCAL  # Only gateways touch devices.
        self.gateways = {"A": self.a, "B": self.b}
        for name, gateway in self.gateways.items():
            metrics = f"http://{gateway.metrics_address}/metrics"
            print(f"  {name}  gRPC and UDP on {gateway.address}, metrics at {metrics}")

    def ctl(self, name: str, *arguments: str) -> float:
        """Shows a weftctl command, runs it against one gateway and returns the seconds it took."""
        print(f"  {name}$ weftctl {shlex.join(arguments)}", flush=True)
        start = time.monotonic()
        self.gateways[name].ctl(*arguments, timeout=FILE_TIMEOUT)
        return time.monotonic() - start

    def provision(self) -> None:
        heading("2. Provision over gRPC")
        for name, endpoints in (("A", ["alice", "bob"]), ("B", ["carol"])):
            self.ctl(name, "create", "fabric", FABRIC)
            self.ctl(name, "create", "domain", DOMAIN)
            for endpoint in endpoints:
                self.ctl(name, "create", "endpoint", f"{DOMAIN}/{endpoint}")
            self.ctl(name, "create", "region", SCRATCH_REGION, "--size", "32MiB")

    def exchange_messages(self) -> None:
        heading("3. Exchange tagged messages between processes (rates include checking every byte)")
        for gateway, name, round_trips in ((self.a, "bob", 50_000), (self.b, "carol", 5_000)):
            done = self.converse(gateway, name, ("ping", "pong"), size=8, count=round_trips)
            where = "on one gateway" if gateway is self.a else "from A to B"
            print(f"  alice to {name}, {where}, over {done['transport']}")
            print(f"    8 B ping-pong  {done['seconds'] / round_trips / 2 * 1e6:.2f} us one way")
            done = self.converse(gateway, name, ("send", "receive"), size=8, count=1_000_000)
            print(f"    8 B stream     {done['operations'] / done['seconds']:,.0f} messages/s")
            done = self.converse(gateway, name, ("send", "receive"), size=MIB, count=500)
            print(f"    1 MiB stream   {size_text(done['bytes'] / done['seconds'])}/s", flush=True)

    def converse(
        self, gateway: Gateway, name: str, modes: tuple[str, str], size: int, count: int
    ) -> Event:
        """Runs alice, on A, against the endpoint `name`. Returns what alice reports."""
        flags = {"min_size": size, "max_size": size, "count": count}
        peer = name if gateway is self.a else f"{gateway.address}/{DOMAIN}/{name}"
        listener = self.start(gateway, modes[1], name, flags)
        done = self.start(self.a, modes[0], "alice", {"peer": peer, **flags}).result()
        listener.result()
        return done

    def use_regions(self) -> None:
        heading("4. Write a region and read it back, with no program at its end")
        for name, region in (("A", SCRATCH_REGION), ("B", f"{self.b.address}/{SCRATCH_REGION}")):
            flags = {"region": region, "min_size": 4 * MIB, "max_size": 4 * MIB}
            for mode, verb in (("write", "wrote"), ("read", "read ")):
                done = self.start(self.a, mode, "alice", flags).result()
                rate = size_text(done["bytes"] / done["seconds"])
                print(f"  alice {verb} {size_text(done['bytes'])} of scratch on {name} at {rate}/s")

    def copy_file(self, file: Path) -> None:
        size = file.stat().st_size
        heading(f"5. Copy a file of {size_text(size)} from A to B")
        self.ctl("A", "put", str(file), FILE_REGION)
        seconds = self.ctl("A", "copy", FILE_REGION, f"{self.b.address}/{FILE_REGION}")
        print(f"  copied in {seconds:.2f} s, {size_text(size / seconds)}/s from start to exit")
        print(f"  B$ weftctl cat {FILE_REGION} | sha256sum", flush=True)
        command = [str(BIN_DIR / "weftctl"), "--gateway", self.b.address, "cat", FILE_REGION]
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=clean_environment()) as cat:
            copy = sha256(cat.stdout)
        with file.open("rb") as stream:
            original = sha256(stream)
        if cat.returncode != 0 or copy != original:
            raise RuntimeError(f"the copy's SHA-256 is {copy}, but the file's is {original}")
        print(f"  verified: {copy} is the file's too")

    def show_counters(self) -> None:
        heading("6. Scrape weft_endpoint_operations_total and weft_endpoint_bytes_total")
        lines = []
        for name, gateway in self.gateways.items():
            metrics = gateway.metrics()
            for series in metrics.select("weft_endpoint_bytes_total", fabric=FABRIC):
                operations = metrics.value("weft_endpoint_operations_total", **series.labels)
                labels = [series.labels[key] for key in ("endpoint", "op", "transport")]
                lines.append([name, *labels, f"{operations:,.0f}", f"{series.value:,.0f}"])
        header = ["gateway", "endpoint", "op", "transport", "operations", "bytes"]
        print(text_table([header, *sorted(lines)]))

    def show_devices(self) -> None:
        heading("7. Check the modelled devices, and see what each has read")
        print(f"  A$ weftctl doctor {self.b.address}", flush=True)
        print(textwrap.indent(self.a.ctl("doctor", self.b.address).stdout, "  "))
        lines = [["gateway", "device", "bytes by RDMA read"]]
        for name, gateway in self.gateways.items():
            for series in gateway.metrics().select("weft_rail_read_bytes_total"):
                lines.append([name, series.labels["device"], f"{series.value:,.0f}"])
        print(text_table(lines))

    def suggest_next_steps(self) -> None:
        heading("The gateways are still up. Try:")
        weftctl = short(BIN_DIR / "weftctl")
        for line in (
            f"export WEFT_GATEWAY={self.a.address} WEFT_SOCKET={shlex.quote(str(self.a.socket))}",
            f"{weftctl} list endpoints {DOMAIN}",
            f"{weftctl} get region {FILE_REGION} -o yaml",
            f"{weftctl} ping {self.b.address}",
            f"{weftctl} top",
            f"curl -s --noproxy '*' http://{self.a.metrics_address}/metrics | grep ^weft_endpoint",
        ):
            print(f"  {line}")
        heading("To stop them and clean up:")
        pids = f"{self.a.process.pid} {self.b.process.pid}"
        # A gateway writes files as it stops, and holds the lock on its directory until it has.
        waits = " ".join(f"flock {shlex.quote(str(each.state_dir))}" for each in (self.a, self.b))
        print(f"  kill {pids} && {waits} rm -rf {shlex.quote(str(self.testbed.directory))}")

    def start(self, gateway: Gateway, mode: str, name: str, flags: Mapping[str, Any]) -> Exercise:
        return self.testbed.exercise(
            gateway, mode, domain=DOMAIN, name=name, provisioned=True, **flags
        )


def sha256(stream: IO[bytes] | None) -> str:
    assert stream is not None
    digest = hashlib.sha256()
    while piece := stream.read(MIB):
        digest.update(piece)
    return digest.hexdigest()


def parse_arguments() -> tuple[Path, argparse.Namespace]:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__, allow_abbrev=False)
    parser.add_argument("file", nargs="?", metavar="FILE", help="default: the C++ compiler")
    parser.add_argument("--keep", action="store_true", help="leave the gateways up")
    parser.add_argument("--efa-model", action="store_true", help="run on a software model of EFA")
    arguments = parser.parse_args()
    name = arguments.file or LOCAL.run("g++", "-print-prog-name=cc1plus").stdout.strip()
    file = Path(name).absolute()
    if not file.is_file() or not os.access(file, os.R_OK):
        parser.error(f"{name} is not a readable file")
    return file, arguments


def main() -> None:
    file, arguments = parse_arguments()
    with contextlib.ExitStack() as cleanup:
        demo = Demo(cleanup.enter_context(Testbed("weft-demo-")), arguments.efa_model)
        demo.provision()
        demo.exchange_messages()
        demo.use_regions()
        demo.copy_file(file)
        demo.show_counters()
        if arguments.efa_model:
            demo.show_devices()
        if arguments.keep:
            demo.suggest_next_steps()
            cleanup.pop_all()
            return
    heading("Done, and cleaned up. With --keep, the gateways stay up for you to try.")


if __name__ == "__main__":
    run_main(main)
