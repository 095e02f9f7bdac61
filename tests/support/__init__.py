"""Runs Weft's real programs for the system tests, the demo and the benchmark."""

from .exercise import Event, Exercise
from .gateway import Gateway, free_port
from .main import run_main
from .metrics import Metrics, Sample
from .network import Namespace, Network, Shape, delay_line_unavailable, namespaces_unavailable
from .pki import Pki
from .process import (
    BIN_DIR,
    BUILD_DIR,
    CACHE_DIR,
    LOCAL,
    ROOT,
    WITHOUT_CMA,
    Host,
    Process,
    clean_environment,
    find_tool,
)
from .testbed import Testbed
from .waiting import TIMEOUT, wait_until

__all__ = [
    "BIN_DIR",
    "BUILD_DIR",
    "CACHE_DIR",
    "LOCAL",
    "ROOT",
    "TIMEOUT",
    "WITHOUT_CMA",
    "Event",
    "Exercise",
    "Gateway",
    "Host",
    "Metrics",
    "Namespace",
    "Network",
    "Pki",
    "Process",
    "Sample",
    "Shape",
    "Testbed",
    "clean_environment",
    "delay_line_unavailable",
    "find_tool",
    "free_port",
    "namespaces_unavailable",
    "run_main",
    "wait_until",
]
