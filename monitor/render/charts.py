"""The report's pictures, as SVG. Margins are drawn in the producer's sign."""

import io
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from monitor.arrays import Floats
from monitor.audit.rates import Rate
from monitor.calibration.calibration import fpr_bounds_of
from monitor.calibration.thresholds import Threshold, format_rate
from monitor.errors import visible
from monitor.records.aggregates import sign_of
from monitor.render.findings import AtTarget, AuditedFile, Findings, short_names
from monitor.render.responses import Responses
from monitor.render.tables import stored_margins

MOST_TARGETS_IN_RATES = 4

_INK, _BLUE, _BAND, _RED, _GREY = "#1c2430", "#2f6aa8", "#c9dcf0", "#b3261e", "#8a94a3"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_FILE_COLOURS = ("#009e73", "#e69f00", "#cc79a7", "#d55e00", "#56b4e9", "#000000")
MOST_FILES_IN_TAIL = len(_FILE_COLOURS)
_STYLE: dict[Any, Any] = {
    "axes.edgecolor": _GREY,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "figure.constrained_layout.use": True,
    "font.sans-serif": ["DejaVu Sans", "Arial", "Helvetica"],
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",  # The browser sets the text, so every script shows.
    "svg.hashsalt": "report",  # The same input gives the same bytes.
    "text.color": _INK,
    "text.parse_math": False,
}
_DASHED: dict[str, Any] = {"color": _RED, "linestyle": "--", "linewidth": 1}
_WIDTH = 9.6
_BINS = 80
_TRACES_A_ROW = 3
_CURVE_POINTS = 300
_WIDEST_IN_QUARTILE_RANGES = 20
_LONGEST_LABEL = 32
_Subject = TypeVar("_Subject")


@dataclass(frozen=True)
class _Axis:
    """The stretch of oriented margins that is drawn: all of them, unless a few lie far out."""

    low: float
    high: float
    unit: float
    """Margins are divided by this, so that the largest floats do not overflow the drawing."""
    sign: float

    def x(self, oriented: Any) -> Any:
        with np.errstate(over="ignore"):
            return self.sign * np.clip(np.divide(oriented, self.unit), -1e200, 1e200)

    def x_of(self, threshold: Threshold) -> float:
        return float(self.x(self.sign * threshold.margin))

    @property
    def label(self) -> str:
        return "margin" if self.unit == 1 else f"margin ÷ {self.unit:.0e}"


def off_axis(findings: Findings) -> int:
    """How many margins the histogram leaves out."""
    positives = [file.positives for file in findings.files if len(file.positives)]
    axis, drawn = _margin_axis(findings, positives), [findings.calibration.negatives, *positives]
    return sum(int(((each < axis.low) | (each > axis.high)).sum()) for each in drawn)


def as_svg(draw: Callable[[_Subject], Figure], subject: _Subject) -> bytes:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        stream = io.BytesIO()
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        draw(subject).savefig(stream, format="svg", metadata=no_metadata)
    return stream.getvalue()


def histogram(findings: Findings) -> Figure:
    """The positives get a panel of their own, as they may be a handful beside a million."""
    positives = {file.name: file.positives for file in findings.files if len(file.positives)}
    names = _labels(findings)
    axis = _margin_axis(findings, list(positives.values()))
    heights = (3, 2) if positives else (1,)
    figure = Figure((_WIDTH, 3.7 if positives else 2.9))
    panels = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    edges = np.linspace(axis.low / axis.unit, axis.high / axis.unit, _BINS + 1)

    def counts(ordered: Floats) -> Any:
        inner = ordered.searchsorted(edges[1:-1] * axis.unit, side="right")
        ends = ordered.searchsorted(axis.low), ordered.searchsorted(axis.high, side="right")
        return np.diff([ends[0], *inner, ends[1]])

    x = axis.sign * edges
    panels[0].stairs(counts(findings.calibration.negatives), x, fill=True, color=_BLUE, alpha=0.8)
    panels[0].set_ylabel(stored_margins(findings.calibration))
    panels[-1].set_xlabel(axis.label)
    if positives:
        colours = dict(zip(names, _FILE_COLOURS, strict=False))
        below, legend = np.zeros(_BINS), {}
        for name, ordered in positives.items():
            top, colour = below + counts(ordered), colours.get(name, _GREY)
            patch = panels[1].stairs(top, x, baseline=below, fill=True, color=colour, alpha=0.8)
            legend[names[name] if name in colours else "other files"], below = patch, top
        panels[1].set_ylabel("positives")
        panels[1].yaxis.set_major_locator(MaxNLocator(4, integer=True))
        figure.legend(legend.values(), legend, loc="outside lower center", ncols=3)
        for threshold in findings.thresholds:
            panels[1].axvline(axis.x_of(threshold), **_DASHED)
    _mark_thresholds(panels[0], findings, axis)
    return figure


def tail(findings: Findings) -> Figure:
    axis, negatives = _margin_axis(findings), findings.calibration.negatives
    count = len(negatives)
    figure = Figure((_WIDTH, 3.9))
    axes = figure.subplots()
    ranks = sorted({*_tail_ranks(count), *(threshold.rank for threshold in findings.thresholds)})
    x = axis.x(negatives[np.array(ranks) - 1])
    lower, upper = zip(*(fpr_bounds_of(findings.calibration, rank) for rank in ranks), strict=True)
    floor = 0.3 / count
    band = axes.fill_between(x, np.maximum(lower, floor), upper, step="post", color=_BAND, lw=0)
    handles: list[Any] = [_draw_tail(axes, negatives, axis, floor, _BLUE, width=1.8), band]
    labels = ["calibration", "bounds on its true FPR"]
    names = _labels(findings)
    for file, colour in zip(findings.files, _FILE_COLOURS, strict=False):
        if len(file.negatives):
            ordered = np.sort(file.negatives * axis.sign)
            handles.append(_draw_tail(axes, ordered, axis, floor, colour))
            labels.append(names[file.name])
        if len(file.positives):
            handles.append(_draw_tail(axes, file.positives, axis, floor, colour, 1.6, ":"))
            labels.append(f"{names[file.name]},\npositives")
    start = min(negatives[count // 2], *(negatives[each.rank - 1] for each in findings.thresholds))
    left, right = axis.x([start if start < axis.high else axis.low, axis.high])
    pad = 0.04 * (right - left)
    axes.set(yscale="log", ylim=(floor, 1.3), xlabel=axis.label)
    axes.set_ylabel(f"share {'above' if axis.sign > 0 else 'below'} the margin")
    axes.set_xlim(*sorted([left - pad, right + pad]))
    _plain_ticks(axes.yaxis)
    axes.grid(axis="y", color="#e6e9ee")
    axes.set_axisbelow(True)
    _mark_thresholds(axes, findings, axis)
    for threshold in findings.thresholds:
        axes.plot(
            axis.x_of(threshold), float(threshold.target_fpr), "o", color=_RED, markersize=4.5
        )
    axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def observed_rates(findings: Findings) -> Figure:
    """A panel for each target, with a row for each file that has labelled negatives."""
    files = [file for file in findings.files if file.overall[0].fpr.size]
    names = _labels(findings)
    thresholds = findings.thresholds[:MOST_TARGETS_IN_RATES]
    figure = Figure((_WIDTH, 1.0 + 0.28 * len(files)))
    panels = figure.subplots(1, len(thresholds), sharey=True, squeeze=False)[0]
    for index, (axes, threshold) in enumerate(zip(panels, thresholds, strict=True)):
        _draw_fprs(axes, [file.overall[index] for file in files], ticks=4)
        axes.set(title=f"target {threshold.target_fpr}", xlabel="observed FPR")
    panels[0].set_yticks(range(len(files)), [names[file.name] for file in files])
    return figure


def audited_rates(file: AuditedFile) -> Figure:
    """Panels for FPR, recall and precision, with a row for each target."""
    cells = file.targets
    figure = Figure((_WIDTH, 1.0 + 0.36 * len(cells)))
    fpr, recall, precision = figure.subplots(1, 3, sharey=True, width_ratios=(3, 2, 2))
    _draw_fprs(fpr, cells, ticks=6)
    fpr.set_xlabel("audited FPR")
    fpr.set_yticks(range(len(cells)), [f"target {cell.threshold.target_fpr}" for cell in cells])
    for axes, name in ((recall, "recall"), (precision, "precision")):
        for row, cell in enumerate(cells):
            _draw_rate(axes, row, getattr(cell, name), _INK)
        axes.set(xlim=(-0.04, 1.04), xlabel=name)
        _plain_ticks(axes.xaxis)
    return figure


def traces(responses: Responses) -> Figure:
    """A panel for each example: its tokens' margins, and the aggregate as they come."""
    examples, reduction = sorted(responses.examples, key=lambda it: it.kind), responses.reduction
    rows = math.ceil(len(examples) / _TRACES_A_ROW)
    figure = Figure((_WIDTH, 0.3 + 1.9 * rows))
    first = None
    for number, (kind, tokens, reduced) in enumerate(examples, start=1):
        axes = figure.add_subplot(rows, _TRACES_A_ROW, number, sharey=first)
        first, tokens = first or axes, np.clip(tokens, -1e200, 1e200)
        axes.plot(tokens, color=_GREY, linewidth=0.5, alpha=0.7)
        if reduction.aggregate == "mean":
            axes.plot(tokens.cumsum() / np.arange(1, len(tokens) + 1), color=_BLUE)
        elif width := min(reduction.window or 0, len(tokens)):
            means = np.convolve(tokens, np.ones(width) / width, "valid")
            axes.plot(np.arange(width - 1, len(tokens)), means, color=_BLUE)
        if reduced.span:
            axes.axvspan(reduced.span[0] - 0.5, reduced.span[1] - 0.5, color=_BAND)
        axes.axhline(np.clip(responses.strictest.margin, -1e200, 1e200), **_DASHED)
        axes.set(title=kind, xlabel="token", ylabel="margin" if number % _TRACES_A_ROW == 1 else "")
    return figure


def _draw_fprs(axes: Axes, cells: Sequence[AtTarget], ticks: int) -> None:
    """A row for each, on a log scale, against its target and the bounds on the true FPR."""
    marks = [float(cell.threshold.target_fpr) / 20 for cell in cells]
    marks += [(cell.fpr.estimate or cell.fpr.upper) / 3 for cell in cells]
    floor = min(filter(None, marks))
    for row, cell in enumerate(cells):
        threshold, span = cell.threshold, (row - 0.5, row + 0.5)
        bounds = max(threshold.fpr_lower, floor), threshold.fpr_upper
        axes.fill_betweenx(span, *bounds, color=_BAND, lw=0)
        axes.plot([float(threshold.target_fpr)] * 2, span, **_DASHED)
        _draw_rate(axes, row, cell.fpr, _RED if cell.is_over else _INK, floor)
    axes.set(xscale="log", xlim=(floor, 1.3), ylim=(len(cells) - 0.5, -0.5))
    axes.locator_params(axis="x", numticks=ticks)
    _plain_ticks(axes.xaxis)


def _draw_rate(axes: Axes, row: int, found: Rate, colour: str, floor: float = 0) -> None:
    worst, usual = (found.worst_lower, found.worst_upper), (found.lower, found.upper)
    for ends, width in ((worst, 0.8), (usual, 2.6)):
        line = np.maximum(ends, floor), [row, row]
        axes.plot(*line, color=colour, linewidth=width, solid_capstyle="butt")
    if found.estimate is not None and found.estimate >= floor:
        axes.plot(found.estimate, row, "o", color=colour, markersize=5.5, markerfacecolor="white")


def _margin_axis(findings: Findings, positives: Sequence[Floats] = ()) -> _Axis:
    negatives = findings.calibration.negatives
    marks = [float(negatives[threshold.rank - 1]) for threshold in findings.thresholds]
    # Each set is judged by its own bulk, since a good probe puts the positives far away.
    ends = [end for each in (negatives, *positives) for end in _without_outliers(each)]
    low, high = min(*ends, *marks), max(*ends, *marks)
    power = max(round(math.log10(max(abs(low), abs(high))) - 0.5), -300)
    unit = 10.0**power if abs(power) > 50 else 1.0
    return _Axis(low, high, unit, sign_of(findings.calibration.direction))


def _without_outliers(ordered: Floats) -> tuple[float, float]:
    low, high = float(ordered[0]), float(ordered[-1])
    first, third = (float(ordered[len(ordered) * share // 4]) for share in (1, 3))
    if reach := _WIDEST_IN_QUARTILE_RANGES * (third - first):
        return max(low, first - reach), min(high, third + reach)
    return low, high


def _tail_ranks(count: int) -> list[int]:
    """Ranks spread evenly over a log scale of the share above them."""
    above = np.unique(np.geomspace(1, count, _CURVE_POINTS).round().astype(int))
    ranks: list[int] = (count + 1 - above[::-1]).tolist()
    return ranks


def _draw_tail(
    axes: Axes,
    ordered: Floats,
    axis: _Axis,
    floor: float,
    colour: str,
    width: float = 1.1,
    style: str = "-",
) -> Any:
    values = np.unique(ordered[np.array(_tail_ranks(len(ordered))) - 1])
    shares = 1 - ordered.searchsorted(values, side="right") / len(ordered)
    x = axis.x(np.append(min(axis.low, values[0]), values))
    y = np.maximum(np.append(1, shares), floor / 2)
    return axes.step(x, y, where="post", color=colour, linewidth=width, linestyle=style)[0]


def _mark_thresholds(axes: Axes, findings: Findings, axis: _Axis) -> None:
    """A line for each threshold, named where there is room."""
    marks = sorted((axis.x_of(each), each.target_fpr) for each in findings.thresholds)
    left, right = axes.get_xlim()
    free_from = dict.fromkeys((2, 13), -math.inf)  # By the height of a row of names, in points.
    for x, target in marks:
        axes.axvline(x, **_DASHED)
        half = 0.006 * (right - left) * len(target)
        for height in [row for row, start in free_from.items() if x - half > start][:1]:
            free_from[height] = x + half
            axes.annotate(
                target,
                (x, 1),
                (0, height + 2),
                color=_RED,
                ha="center",
                xycoords=axes.get_xaxis_transform(),
                textcoords="offset points",
            )


def _plain_ticks(ticks: Any) -> None:
    ticks.set_major_formatter(FuncFormatter(lambda value, _: format_rate(value)))
    ticks.set_minor_formatter(NullFormatter())


def _labels(findings: Findings) -> dict[str, str]:
    """Short names for the files, with nothing in them that XML forbids."""
    names = short_names((file.name for file in findings.files), _LONGEST_LABEL)
    return {path: visible(name) for path, name in names.items()}
