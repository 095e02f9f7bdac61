"""The checks and benchmarks, run from one node against the serving one."""

import collections
import contextlib
import functools
import subprocess
import time
from collections.abc import Callable

from bench.rows import MIB, Row
from support import Gateway, Testbed

from . import node, workloads
from .report import Outcome, Report
from .workloads import Workload

_CHECK_FAILED = 7  # weftctl doctor's exit code.
_COPY_TIMEOUT = 600
_MOST_COPIES = 10
_COPY_REGION = f"{node.DOMAIN}/copied"


class Run:
    def __init__(
        self, testbed: Testbed, gateway: Gateway, peer: str, transport: str, seconds: float
    ) -> None:
        self._testbed = testbed
        self._gateway = gateway
        self._here = gateway.address
        self._seconds = seconds
        self.report = Report(transport, [node.describe(self._here), node.describe(peer)])
        self._peer: str = self.report.nodes[1]["advertised_address"]

    def everything(self, copy_size: int) -> None:
        before = self._read_counters()
        check = functools.partial(self._attempt, self.report.checks)
        check("doctor here", self._doctor, self._here, self._peer)
        check("doctor there", self._doctor, self._peer, self._here)
        if not check("connection", self._connect):
            return
        check("copy there and back", self._copy, copy_size)
        for workload in workloads.VERIFIED:
            check(f"verified traffic: {workload.name}", self._verify, workload)
        if self.report.passed:
            for row, workload in workloads.TIMED:
                self._attempt(self.report.benchmarks, row.title, self._measure, row, workload)
        self.report.counters = dict(self._read_counters() - before)

    def _attempt(
        self, outcomes: list[Outcome], name: str, step: Callable[..., str], *arguments: object
    ) -> bool:
        try:
            outcome = Outcome(name, True, step(*arguments))
        except (RuntimeError, OSError, subprocess.TimeoutExpired) as error:
            # A program's log ends with what went wrong.
            outcome = Outcome(name, False, str(error).strip().splitlines()[-1])
        outcomes.append(outcome)
        print(f"{'ok' if outcome.passed else 'FAILED':6}  {name}: {outcome.detail}", flush=True)
        return outcome.passed

    def _doctor(self, asked: str, other: str) -> str:
        diagnosis = node.ask(asked, "doctor", other, allowed=(0, _CHECK_FAILED))
        self.report.diagnoses.append(diagnosis)
        for check in diagnosis["checks"]:
            if check["result"] == "failed":
                about = f"{check['name']} {check.get('subject', '')}".strip()
                raise RuntimeError(f"{about}: {check['detail']}. Fix: {check['fix']}")
        warned = sorted({c["name"] for c in diagnosis["checks"] if c["result"] == "warning"})
        return f"warnings about {', '.join(warned)}" if warned else "no warning"

    def _connect(self) -> str:
        if self._here == self._peer:
            raise RuntimeError("both ends are the same gateway")
        for diagnosis in self.report.diagnoses:
            for check in diagnosis["checks"]:
                if (check["name"], check["result"]) == ("connection", "ok"):
                    return str(check["detail"])
        raise RuntimeError("there is none, so no traffic was tried")

    def _copy(self, size: int) -> str:
        """Sends one pattern there and fetches another, so that neither copy can be a stale one."""
        here, there = (f"{address}/{_COPY_REGION}" for address in (self._here, self._peer))
        rates = []
        with contextlib.ExitStack() as cleanup:
            for address in (self._here, self._peer):
                delete = ("delete", "region", _COPY_REGION, "--force", "--ignore-missing")
                node.ask(address, *delete)
                node.ask(address, "create", "region", _COPY_REGION, "--size", size)
                cleanup.callback(node.ask, address, *delete)
            for seed, (source, target) in enumerate([(here, there), (there, here)], start=1):
                self._sweep("write", source, seed)
                start = time.monotonic()
                transfer = node.ask(self._here, "copy", source, target, timeout=_COPY_TIMEOUT)
                rates.append(f"{size / (time.monotonic() - start) / 1e9:.2f}")
                if transfer["transport"] != self.report.transport:
                    raise RuntimeError(f"the copy went over {transfer['transport']}")
                self._sweep("read", target, seed)
            if self.report.transport == "efa":
                self._require_reads_on_every_rail(there, here)
        return f"{size // MIB} MiB each way, verified; {' and '.join(rates)} GB/s with checksums"

    def _require_reads_on_every_rail(self, source: str, target: str) -> None:
        """The first copies may go by sends, while their memory is being registered."""
        for _ in range(_MOST_COPIES):
            rails = self._gateway.metrics().select("weft_rail_read_bytes_total")
            idle = [rail.labels["device"] for rail in rails if rail.value == 0]
            if not idle:
                return
            node.ask(self._here, "copy", source, target, timeout=_COPY_TIMEOUT)
        raise RuntimeError(f"no bulk came by RDMA read on {', '.join(idle)}")

    def _sweep(self, mode: str, region: str, seed: int) -> None:
        self._testbed.exercise(
            self._gateway, mode, region=region, seed=seed, min_size=4 * MIB, max_size=4 * MIB
        ).result(_COPY_TIMEOUT)

    def _verify(self, workload: Workload) -> str:
        done = workload.run(self._testbed, self._gateway, self._peer, self._seconds)
        return f"{done['operations']:,} operations, {done['bytes']:,} bytes"

    def _measure(self, row: Row, workload: Workload) -> str:
        done = workload.run(self._testbed, self._gateway, self._peer, self._seconds)
        passes = 2 if row.is_time else 1
        figure = row.figure(done["seconds"] / done["operations"] / passes)
        return f"{figure:.3g} {row.unit}{' on the model' if self.report.modelled else ''}"

    def _read_counters(self) -> collections.Counter[str]:
        """Summed over the devices."""
        totals: collections.Counter[str] = collections.Counter()
        for sample in self._gateway.metrics().samples:
            if sample.name == "weft_device_hardware_total":
                totals[f"hw_counters/{sample.labels['counter']}"] += int(sample.value)
            elif sample.name.startswith(("weft_rail_", "weft_rdma_")) and "_total" in sample.name:
                totals[sample.name] += int(sample.value)
        return totals
