"""Reads Prometheus's text format."""

import re
from dataclasses import dataclass

_SAMPLE = re.compile(r"([A-Za-z_:][\w:]*)(?:\{(.*)\})? (\S+)(?: \d+)?")
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


@dataclass(frozen=True)
class Sample:
    name: str
    labels: dict[str, str]
    value: float


def _unescape(text: str) -> str:
    return re.sub(r"\\(.)", lambda match: "\n" if match[1] == "n" else match[1], text)


def _parse_sample(line: str) -> Sample:
    match = _SAMPLE.fullmatch(line)
    if not match:
        raise ValueError(f"not a Prometheus sample: {line!r}")
    labels = {name: _unescape(value) for name, value in _LABEL.findall(match[2] or "")}
    return Sample(match[1], labels, float(match[3]))


class Metrics:
    """One scrape."""

    def __init__(self, text: str) -> None:
        self.text = text
        lines = [line for line in text.split("\n") if line and not line.startswith("#")]
        self.samples = [_parse_sample(line) for line in lines]

    def names(self) -> set[str]:
        return {sample.name for sample in self.samples}

    def select(self, name: str, /, **labels: str) -> list[Sample]:
        """The series of `name` that carry all of `labels`."""
        return [s for s in self.samples if s.name == name and labels.items() <= s.labels.items()]

    def total(self, name: str, /, **labels: str) -> float:
        """The sum of the matching series; 0 if there are none."""
        return sum(sample.value for sample in self.select(name, **labels))

    def value(self, name: str, /, **labels: str) -> float:
        """The value of the one matching series."""
        found = self.select(name, **labels)
        if len(found) != 1:
            raise LookupError(f"{len(found)} series match {name}{labels}")
        return found[0].value
