"""The page's charts, as inline SVG. None holds a user's text, so none needs escaping."""

import io
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sominfer.evaluation.report.wording import METRICS, PERCENTAGES, Report, lead_metrics

Records = Sequence[dict[str, Any]]

INK, GREY, BLUE, AMBER = "#1c2733", "#8a94a0", "#1f5fa8", "#c77d0a"
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "sominfer",
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "grid.color": "#e8ebef",
    "legend.frameon": False,
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], INK),
}


def draw_figures(report: Report) -> dict[str, str]:
    """SVG by name, for each chart that has something to show."""
    tables, charts = report["tables"], {}
    with matplotlib.rc_context():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(STYLE)
        for metric in lead_metrics(report):
            own = {
                name: [row for row in _defined(tables[name]) if row["metric"] == metric]
                for name in ("known", "learning")
            }
            if len({row["known"] for row in own["known"]}) > 1:
                charts[f"known_{metric}"] = _known(own["known"], metric, report["context"])
            if len(own["learning"]) > 1:
                charts[f"learning_{metric}"] = _learning(own["learning"], metric)
        if bins := _defined(tables["reliability"]):
            charts["reliability"] = _reliability(bins)
        if tables["history"]:
            charts["history"] = _history(tables["history"], report["provenance"]["kept_epoch"])
        return {name: _svg(axes, report["simulated"]) for name, axes in charts.items()}


def _defined(records: Records) -> Records:
    return [row for row in records if row["value"] is not None]


def _axes(x: str, y: str) -> Axes:
    axes = Figure(figsize=(4.7, 3.3), layout="constrained").subplots()
    axes.set(xlabel=x, ylabel=y, axisbelow=True)
    axes.tick_params(length=0, pad=5)
    return axes


def _line(axes: Axes, rows: Records, x: str, metric: str, colour: str, label: str = "") -> None:
    scale = 100 if metric in PERCENTAGES else 1
    at = [row[x] for row in rows]
    value, low, high = ([scale * row[key] for row in rows] for key in ("value", "low", "high"))
    if colour == INK:
        axes.plot(at, value, "--", color=colour, linewidth=1.2, label=label)
    else:
        axes.fill_between(at, low, high, color=colour, alpha=0.13, linewidth=0)
        axes.plot(at, value, "o-", color=colour, markersize=4, label=label)
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))


def _known(rows: Records, metric: str, context: str) -> Axes:
    axes = _axes("Other variables known", METRICS[metric])
    for method, colour, label in (
        ("best_possible", INK, "Best possible"),
        ("model", BLUE, "The model"),
        ("others", AMBER, f"Trained without {context}"),
    ):
        if own := [row for row in rows if row["method"] == method]:
            _line(axes, own, "known", metric, colour, label)
    axes.legend(loc="best")
    return axes


def _learning(rows: Records, metric: str) -> Axes:
    axes = _axes("People trained on", METRICS[metric])
    _line(axes, rows, "training_people", metric, BLUE)
    axes.set_xlim(left=0)
    return axes


def _reliability(rows: Records) -> Axes:
    axes = _axes("Probability given", "Fraction that came true")
    at, value, low, high = np.array(
        [[row[key] for key in ("predicted", "value", "low", "high")] for row in rows]
    ).T
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label="Perfect")
    axes.vlines(at, low, high, color=BLUE, linewidth=1.2)
    axes.plot(at, value, "o", color=BLUE, markersize=4.5, clip_on=False, label="The model")
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.legend(loc="best")
    return axes


def _history(rows: Records, kept: int) -> Axes:
    axes = _axes("Epoch", "Loss")
    for key, colour in (("training", GREY), ("validation", BLUE)):
        if own := [(row["epoch"], row[key]) for row in rows if row[key] is not None]:
            axes.plot(*zip(*own, strict=True), color=colour, label=key.capitalize())
    axes.axvline(kept, color=INK, linestyle=":", linewidth=1, label="Kept")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.legend(loc="best")
    return axes


def _svg(axes: Axes, simulated: bool) -> str:
    if simulated:  # on the chart itself, which may be copied into a talk
        axes.set_title("Simulated data", loc="right", color=GREY, fontsize=8.5, pad=3)
    figure, text = axes.get_figure(root=True), io.StringIO()
    assert figure is not None
    unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(text, format="svg", metadata=unsigned, transparent=True)
    return text.getvalue()[text.getvalue().index("<svg") :]
