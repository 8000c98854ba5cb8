"""The report's charts: SVG for the page, and files for a journal."""

from collections.abc import Iterator, Sequence
from typing import cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sominfer.evaluation.report.panels import columns, draw_panels, draw_scatters
from sominfer.evaluation.report.style import (
    AMBER,
    BLUE,
    GREY,
    INK,
    WIDTHS_INCH,
    Figures,
    files_of,
    journal_style,
)
from sominfer.evaluation.report.wording import METRICS, PERCENTAGES, Report, lead_metrics
from sominfer.evaluation.scoring.results import Record, Results

Records = Sequence[Record]


def draw_figures(report: Report, results: Results) -> Figures:
    """For each of the page's charts that has something to show, its file in each format."""
    with journal_style():
        charts = {name: cast(Figure, axes.figure) for name, axes in _charts(report)}
        charts |= draw_panels(report, results)
        return {name: files_of(figure, report["simulated"]) for name, figure in charts.items()}


def draw_each_row(report: Report, results: Results) -> Figures:
    """The charts that have a dot for each scored row, and so are not on the page."""
    with journal_style():
        charts = draw_scatters(report, results, in_groups=False)
        return {name: files_of(figure, report["simulated"]) for name, figure in charts.items()}


def _charts(report: Report) -> Iterator[tuple[str, Axes]]:
    tables = report["tables"]
    for metric in lead_metrics(report):
        known = _defined(tables["known"], metric)
        if len({row["known"] for row in known}) > 1:
            yield f"known_{metric}", _known(known, metric, report["context"])
        learning = _defined(tables["learning"], metric)
        if len(learning) > 1:
            yield f"learning_{metric}", _learning(learning, metric)
    if bins := tables["reliability"]:
        yield "reliability", _reliability(bins)
    if tables["history"]:
        yield "history", _history(tables["history"], report["provenance"]["kept_epoch"])


def _defined(records: Records, metric: str) -> Records:
    return [row for row in records if row["metric"] == metric and row["value"] is not None]


def _axes(x: str, y: str) -> Axes:
    axes = Figure(figsize=(WIDTHS_INCH[0], 2.5), layout="constrained").subplots()
    axes.set(xlabel=x, ylabel=y)
    return axes


def _line(axes: Axes, rows: Records, x: str, metric: str, colour: str, label: str = "") -> None:
    scale = 100 if metric in PERCENTAGES else 1
    at = [row[x] for row in rows]
    value, low, high = scale * columns(rows, "value", "low", "high")
    if colour == INK:
        axes.plot(at, value, "--", color=colour, linewidth=1.2, label=label)
    else:
        axes.fill_between(at, low, high, color=colour, alpha=0.13, linewidth=0)
        axes.plot(at, value, "o-", color=colour, markersize=3, label=label)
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
    at, value, low, high = columns(rows, "predicted", "value", "low", "high")
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label="Perfect")
    axes.vlines(at, low, high, color=BLUE, linewidth=1.2)
    axes.plot(at, value, "o", color=BLUE, markersize=3.5, clip_on=False, label="The model")
    axes.set(xlim=(0, 1), ylim=(0, 1))
    axes.legend(loc="best")
    return axes


def _history(rows: Records, kept: int) -> Axes:
    axes = _axes("Epoch", "Loss")
    for key, colour in (("training", GREY), ("validation", BLUE)):
        if own := [row for row in rows if row[key] is not None]:
            axes.plot(*columns(own, "epoch", key), color=colour, label=key.capitalize())
    axes.axvline(kept, color=INK, linestyle=":", linewidth=1, label="Kept")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.legend(loc="best")
    return axes
