"""Draws a sweep as SVG, with gnuplot."""

from support import LOCAL

from .results import Figure, SweepResult, summarise
from .rows import size_name

# From Okabe and Ito's palette, which readers with any kind of colour blindness can tell apart.
_WEFT_COLOURS = ("#0072b2", "#56b4e9")
_PEER_COLOURS = ("#d55e00", "#009e73", "#cc79a7")
_POINT_SHAPES = (7, 5, 9, 13, 11)


def _lines(result: SweepResult) -> dict[tuple[bool, str], dict[int, Figure]]:
    """By whether each is Weft's, and its name. A peer's line has its best version at each size."""
    cost = result.sweep.row.cost
    lines: dict[tuple[bool, str], dict[int, Figure]] = {}
    for series in result.series:
        if figure := summarise(series, result.distance):
            is_weft = series.role == "weft"
            name = series.name if is_weft else series.name.split()[0].rstrip(",")
            line = lines.setdefault((is_weft, name), {})
            rivals = (figure, line.get(series.size, figure))
            line[series.size] = min(rivals, key=lambda each: cost(each.median))
    return lines


def _quoted(text: str) -> str:
    """In gnuplot's single quotes nothing is special but the quote and the end of the line."""
    return "'" + " ".join(text.split()).replace("'", "''") + "'"


def draw(result: SweepResult) -> str:
    """Medians and ranges, at the one distance at which most points have samples."""
    sweep = result.sweep
    points = {
        key: [f"{size:d} {f.median:g} {f.low:g} {f.high:g}" for size, f in sorted(line.items())]
        for key, line in _lines(result).items()
    }
    if not points:
        raise RuntimeError(f"{sweep.id} has no sample to draw: run it again")

    row = sweep.row
    # The label of a size just past a power of two would lie on that of its neighbour.
    labelled = (size for size in sweep.sizes if size.bit_count() == 1)
    tics = ", ".join(f"{_quoted(size_name(size))} {size}" for size in labelled)
    cores = f", {result.distance} cores" if row.minds_distance else ""
    better = "lower" if row.is_time else "higher"
    script = [
        "set terminal svg size 720,400 font 'sans-serif,13' background 'white' noenhanced",
        f"set title {_quoted(f'{row.title}{cores} ({better} is better)')}",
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
