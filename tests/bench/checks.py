"""The rows that have limits and no contestants, by id, under the titles of their sections."""

from collections.abc import Callable

from . import all_to_all, ceiling, lone_message, restart, scale, sharing, transfers
from .results import Finding
from .rig import Effort, Rig

Check = Callable[[Rig, Effort], list[Finding]]

SECTIONS: dict[str, dict[str, Check]] = {
    "Between two gateways": {
        "udp-delay-line": ceiling.measure,
        "udp-instructions": lone_message.measure,
        "udp-shared": sharing.on_loopback,
        "udp-neighbour": sharing.in_deep_queue,
        "udp-beside-tcp": sharing.beside_tcp,
        "udp-restart": lambda rig, effort: restart.measure(rig, effort.samples),
    },
    "Scale": {
        "scale-idle-endpoints": scale.idle_endpoints,
        "scale-idle-gateways": scale.idle_gateways,
        "scale-idle-programs": all_to_all.idle_programs,
        "scale-connect": all_to_all.connecting,
        "scale-crowd": scale.crowd,
        "scale-first-message": scale.first_message,
        "scale-resources": scale.many_resources,
        "scale-scrape": scale.scrapes,
        "scale-transfer": transfers.long_transfer,
        "scale-churn": scale.scrape_after_churn,
    },
}
CHECKS = {name: check for checks in SECTIONS.values() for name, check in checks.items()}
