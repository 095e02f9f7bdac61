"""Draws a sweep as SVG, with gnuplot."""

from collections.abc import Sequence

from support import LOCAL

from .results import summarise
from .rows import Sweep, size_name
from .sampling import DISTANCES, Series

# From Okabe and Ito's palette, which readers with any kind of colour blindness can tell apart.
_WEFT_COLOURS = ("#0072b2", "#56b4e9")
_PEER_COLOURS = ("#d55e00", "#009e73")
_POINT_SHAPES = (7, 5, 9, 13)


def _best_covered(everyone: Sequence[Series]) -> str:
    def coverage(distance: str) -> tuple[int, int]:
        counts = [len(series.figures(distance)) for series in everyone]
        return sum(count > 0 for count in counts), sum(counts)

    return max(DISTANCES, key=coverage)


def _quoted(text: str) -> str:
    """In gnuplot's single quotes nothing is special but the quote and the end of the line."""
    return "'" + " ".join(text.split()).replace("'", "''") + "'"


def draw(sweep: Sweep, everyone: Sequence[Series]) -> str:
    """Medians and ranges, at the one distance at which most points have samples."""
    distance = _best_covered(everyone)
    points: dict[tuple[bool, str], list[str]] = {}
    for series in everyone:
        if figure := summarise(series, distance):
            point = f"{series.size:d} {figure.median:g} {figure.low:g} {figure.high:g}"
            points.setdefault((series.role == "weft", series.name), []).append(point)
    if not points:
        raise RuntimeError(f"{sweep.id} has no sample to draw: run it again")

    row = sweep.row
    tics = ", ".join(f"{_quoted(size_name(size))} {size}" for size in sweep.sizes)
    better = "lower" if row.is_time else "higher"
    script = [
        "set terminal svg size 720,400 font 'sans-serif,13' background 'white' noenhanced",
        f"set title {_quoted(f'{row.title}, {distance} cores ({better} is better)')}",
        f"set ylabel {_quoted(row.unit)}; set xlabel 'Message size'",
        f"set logscale x 2; set xtics ({tics}) nomirror; set ytics nomirror",
        f"set xrange [{sweep.sizes[0] / 1.3}:{sweep.sizes[-1] * 1.3}]",
        "set logscale y" if row.is_time else "set yrange [0:*]",
        "set border 3; set grid ytics linecolor '#cccccc'; set key below Left reverse",
    ]
    plots = []
    colours = {True: iter(_WEFT_COLOURS), False: iter(_PEER_COLOURS)}
    for index, ((is_weft, name), lines) in enumerate(points.items()):
        script += [f"$line{index} << END", *lines, "END"]
        style = f"linecolor '{next(colours[is_weft])}' pointtype {_POINT_SHAPES[index]}"
        style += " pointsize 0.7"
        plots.append(f"$line{index} with yerrorbars {style} notitle")
        plots.append(f"$line{index} with linespoints {style} linewidth 2 title {_quoted(name)}")
    script.append("plot " + ", ".join(plots))
    return str(LOCAL.run("gnuplot", "--default-settings", input="\n".join(script) + "\n").stdout)
