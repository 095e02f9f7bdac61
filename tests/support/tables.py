"""Tables for people. The first line is the header."""

from collections.abc import Sequence


def text_table(lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    padded = ("  ".join(map(str.ljust, line, widths)) for line in lines)
    return "\n".join(f"  {line.rstrip()}" for line in padded)


def markdown_table(lines: Sequence[Sequence[str]]) -> str:
    header, *body = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([header, "|---" * len(lines[0]) + "|", *body])
