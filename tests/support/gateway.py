"""A real weftd, and the ways to talk to it."""

import contextlib
import fcntl
import http.client
import ipaddress
import json
import os
import random
import signal
import socket
import subprocess
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .metrics import Metrics
from .pki import Pki
from .process import BIN_DIR, LOCAL, Host, Process
from .waiting import TIMEOUT, wait_until

# The ports lie below the kernel's ephemeral range, so that no outgoing connection takes a gateway's
# port while it restarts.
_PORTS_IN_BLOCK = 100
_PORT_BLOCKS = range(12000, 32000, _PORTS_IN_BLOCK)


def _own_ports() -> Iterator[int]:
    """Ports that no other test process will use, even while nothing is bound to them.

    A process claims a block for as long as it lives, by binding an abstract socket that is named
    after the block. conformance/test_gateway.cc does the same.
    """
    with contextlib.ExitStack() as claims:
        for first in random.SystemRandom().sample(_PORT_BLOCKS, len(_PORT_BLOCKS)):
            claim = claims.enter_context(socket.socket(socket.AF_UNIX))
            try:
                claim.bind(f"\0weft-test-ports-{first}")
            except OSError:
                claim.close()
                continue
            yield from range(first, first + _PORTS_IN_BLOCK)


_unused_ports = _own_ports()
_ports_lock = threading.Lock()


def free_port() -> int:
    """A port that is free on loopback for both TCP and UDP."""
    while True:
        with _ports_lock:
            port = next(_unused_ports, None)
        if port is None:
            raise RuntimeError("no port is free")
        with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
            try:
                tcp.bind(("127.0.0.1", port))
                udp.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


class Gateway:
    """A gateway that keeps its directory and ports across restarts. Without `pki` it is --dev."""

    def __init__(
        self,
        state_dir: Path,
        flags: Sequence[object] = (),
        host: Host = LOCAL,
        ip: str = "127.0.0.1",
        pki: Pki | None = None,
    ) -> None:
        self.state_dir = state_dir
        self.log_path = state_dir.with_name(f"{state_dir.name}.log")
        self.flags = list(flags)
        self.socket = state_dir / "weft.sock"
        if "--socket" in self.flags:
            self.socket = Path(str(self.flags[self.flags.index("--socket") + 1]))
        self.tls_dir = state_dir.with_name(f"{state_dir.name}-tls")
        self._mode: list[object] = ["--dev"]
        self._contexts = {"WEFT_CONFIG": str(pki.contexts)} if pki else {}
        if pki:
            pki.mount(self.tls_dir)
            self._mode = ["--config", self.tls_dir / "weftd.yaml", "--socket", self.socket]
            self._mode += ["--region-dir", state_dir / "regions"]
        elif not ipaddress.ip_address(ip).is_loopback and "--insecure" not in self.flags:
            self.flags.append("--insecure")
        self.pki = pki
        self.host = host
        self.port = free_port()
        self.address = f"[{ip}]:{self.port}" if ":" in ip else f"{ip}:{self.port}"
        self.metrics_address = f"127.0.0.1:{free_port()}"
        self._process: Process | None = None

    @property
    def process(self) -> Process:
        assert self._process is not None, "the gateway was never started"
        return self._process

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.running

    @property
    def env(self) -> dict[str, str]:
        """The variables that point libweft and weftctl at this gateway."""
        return {"WEFT_SOCKET": str(self.socket), "WEFT_GATEWAY": self.address, **self._contexts}

    def command(self) -> list[str]:
        return self.host.command(
            *(BIN_DIR / "weftd", *self._mode, "--state-dir", self.state_dir),
            *("--listen", self.address, "--metrics-listen", self.metrics_address),
            *self.flags,
        )

    def launch(self) -> None:
        """Starts weftd without waiting for it."""
        assert not self.running
        self._process = Process(self.command(), self.log_path)

    def start(self) -> None:
        """Starts weftd and waits until it is ready."""
        self.launch()
        self.await_ready()

    def await_ready(self) -> None:
        wait_until(self._ready, f"the gateway at {self.address} to be ready")

    def stop(self, number: int = signal.SIGTERM) -> int:
        """Signals weftd and returns its exit status."""
        self.process.send_signal(number)
        status = self.process.wait()
        # What ended may be a wrapper such as bwrap, which does not wait for weftd.
        wait_until(self._released, f"the gateway at {self.address} to end")
        return status

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()

    def restart(self, number: int = signal.SIGTERM) -> None:
        self.stop(number)
        self.start()

    def log(self) -> str:
        return self.process.log()

    def ctl(self, *arguments: object, **options: Any) -> subprocess.CompletedProcess[Any]:
        """Runs weftctl against this gateway. `options` are those of Host.run."""
        options["env"] = {**self._contexts, **(options.get("env") or {})}
        return self.host.run(BIN_DIR / "weftctl", "--gateway", self.address, *arguments, **options)

    def ctl_json(self, *arguments: object) -> Any:
        return json.loads(self.ctl(*arguments, "-o", "json").stdout)

    def http_get(self, path: str, *options: object) -> tuple[int, str]:
        """The status and body from the metrics port. The status is 0 if nothing answers."""
        if options or self.host != LOCAL:
            return self._curl(f"http://{self.metrics_address}{path}", *options)
        # Tests poll with this, and starting curl costs more than the gateway's answer does.
        server = http.client.HTTPConnection(self.metrics_address, timeout=TIMEOUT / 2)
        try:
            server.request("GET", path)
            answer = server.getresponse()
            return answer.status, answer.read().decode()
        except (OSError, http.client.HTTPException):
            return 0, ""
        finally:
            server.close()

    def https_get(self, path: str, *options: object) -> tuple[int, str]:
        assert self.pki is not None
        route = self.pki.curl_options(self.metrics_address)
        return self._curl(f"https://weft-gateway{path}", *route, *options)

    def metrics(self) -> Metrics:
        if self.pki:
            viewer = ("--oauth2-bearer", self.pki.token("viewer"))
            status, body = self.https_get("/metrics", *viewer)
        else:
            status, body = self.http_get("/metrics")
        if status != 200:
            raise RuntimeError(f"/metrics of {self.address} answered {status}: {body}")
        return Metrics(body)

    def _curl(self, *arguments: object) -> tuple[int, str]:
        # curl can be run inside the gateway's network namespace, where this process is not.
        output = self.host.run(
            *("curl", "--disable", "--silent", "--max-time", TIMEOUT / 2),
            *("--write-out", "%{http_code}", *arguments),
            check=False,
        ).stdout
        return int(output[-3:]), output[:-3]

    def _released(self) -> bool:
        """Whether no gateway has the state directory."""
        if not self.state_dir.exists():
            return True
        directory = os.open(self.state_dir, os.O_RDONLY)
        try:
            fcntl.flock(directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        finally:
            os.close(directory)
        return True

    def _ready(self) -> bool:
        if not self.running:
            raise RuntimeError(f"weftd exited with {self.process.wait()}:\n{self.log()}")
        return self.http_get("/readyz")[0] == 200
