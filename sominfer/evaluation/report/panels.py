"""Charts of the held-out answers themselves, with a panel for each variable."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from string import ascii_lowercase
from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from sklearn.metrics import roc_curve

from sominfer.evaluation.report.style import AMBER, BLUE, GREY, INK, PLUM, TEAL, WIDTHS_INCH
from sominfer.evaluation.report.wording import Report, method_name, typeset
from sominfer.evaluation.scoring.metrics import Prediction
from sominfer.evaluation.scoring.resampling import FEWEST_PEOPLE, Floats, Positions
from sominfer.evaluation.scoring.results import Record, Results

MOST_PANELS = 24
MOST_GROUPS = 10
MOST_VECTOR_POINTS = 1000
AGREEMENT_SD = 1.96
FALSE_RATES = np.linspace(0, 1, 1001)
# They differ in dashes too, for print in grey.
LINES: dict[str, tuple[str, Literal["-", "--", ":", "-."]]] = {
    "model": (BLUE, "-"),
    "signals": (TEAL, "--"),
    "covariates": (TEAL, "--"),
    "measures": (PLUM, ":"),
    "others": (AMBER, "-."),
    "cox": (AMBER, "--"),
}


def columns(rows: Sequence[Record], *keys: str) -> Floats:
    return np.array([[row[key] for row in rows] for key in keys])


def _scores(report: Report) -> dict[tuple[str, str, str], float]:
    """By variable, method and metric."""
    return {
        (row["variable"], row["method"], row["metric"]): row["value"]
        for row in report["tables"]["metrics"]
        if row["value"] is not None
    }


def _having(report: Report, metric: str) -> list[str]:
    """A variable whose metric is undefined has no panel."""
    names = [name for name, *key in _scores(report) if name and key == ["model", metric]]
    return names[:MOST_PANELS]


def draw_scatters(report: Report, results: Results, in_groups: bool) -> dict[str, Figure]:
    """Answers against the truth, with a dot for each row or for each group of people."""
    scores, names = _scores(report), _having(report, "mae")
    if not names:
        return {}

    def dots(axes: Axes, name: str, as_differences: bool) -> None:
        answers = results.single("model", name)
        rows = answers.labelled()
        x, y = answers.truth[rows], answers.point[rows]
        if as_differences:
            x, y = x + (y - x) / 2, y - x
        if in_groups:
            _group_means(
                axes, x, y, _groups(x if as_differences else y, results.draws.person[rows])
            )
        else:
            _points(axes, x, y)
        axes.locator_params(nbins=4, steps=[1, 2, 5, 10], min_n_ticks=3)
        if as_differences:
            _limits_of_agreement(axes, y)
        else:
            r2, mae = (typeset(scores.get((name, "model", m)), m) for m in ("r2", "mae"))
            _equality(axes, f"R² {r2}\nMAE {mae}")

    predicted, agreement = partial(dots, as_differences=False), partial(dots, as_differences=True)
    suffix = "_in_groups" if in_groups else ""
    labels = "Mean of predicted and true", "Predicted − true"
    return {
        f"predicted{suffix}": _grid(names, predicted, "True", "Predicted"),
        f"bland_altman{suffix}": _grid(names, agreement, *labels),
    }


def draw_panels(report: Report, results: Results) -> Iterator[tuple[str, Figure]]:
    """Each of the page's charts by name."""
    scores = _scores(report)

    def roc(axes: Axes, name: str) -> None:
        areas = {m: scores[name, m, "auroc"] for m in LINES if (name, m, "auroc") in scores}
        _roc(axes, results.answers(name), areas)

    if names := _having(report, "auroc"):
        figure = _grid(names, roc, "1 − specificity", "Sensitivity")
        _legend(
            figure, report, [method for method in LINES if (names[0], method, "auroc") in scores]
        )
        yield "roc", figure
    yield from draw_scatters(report, results, in_groups=True).items()
    groups: dict[str, list[Record]] = {}
    for row in report["tables"]["risk_groups"]:
        groups.setdefault(f"{row['variable']} by {row['horizon']:g}", []).append(row)
    if names := list(groups)[:MOST_PANELS]:
        labels = "Predicted risk", "Observed risk (Kaplan–Meier)"
        figure = _grid(names, lambda axes, name: _risks(axes, groups[name]), *labels)
        _legend(figure, report, [m for m in ("model", "cox") if m in results.methods])
        yield "risk_calibration", figure


def _grid(names: Sequence[str], draw: Callable[[Axes, str], None], x: str, y: str) -> Figure:
    """One panel fills a journal's column, and more its page."""
    count = len(names)
    across = 3 if count in (5, 6, 9) else min(count, 4)
    down = math.ceil(count / across)
    width = WIDTHS_INCH[0] if count == 1 else WIDTHS_INCH[1]
    height = down * min(0.9 * width / across, 2.8) + 0.45
    figure = Figure(figsize=(width, height), layout="constrained")
    room = 96 // max(across, 2)
    for at, name in enumerate(names):
        axes = figure.add_subplot(down, across, at + 1)
        if at + across >= count:
            axes.set_xlabel(x)
        if at % across == 0:
            axes.set_ylabel(y)
        title = "".join(letter if letter.isprintable() else " " for letter in name)
        if len(title) > room:
            title = title[: room - 1] + "…"
        if count > 1:
            title = f"{ascii_lowercase[at]}  {title}"
        axes.set_title(title, loc="left", pad=4)
        draw(axes, name)
    return figure


def _legend(figure: Figure, report: Report, methods: list[str]) -> None:
    titles = [method_name(report, method) for method in methods]
    lines = [Line2D([], [], color=LINES[m][0], linestyle=LINES[m][1]) for m in methods]
    across = 4 if len(figure.axes) > 1 else 2
    figure.legend(lines, titles, loc="outside lower center", ncols=across)


def mean_roc(answers: Prediction) -> Floats:
    """The sensitivity at FALSE_RATES, averaged over folds and levels as the AUROC is."""
    curves = []
    for level, probability in answers.by_level.items():
        by_fold, pairs = [], []
        for rows in answers.folds(answers.labelled()):
            positive = answers.truth[rows] == level
            if positive.any() and not positive.all():
                false, true, _ = roc_curve(positive, probability[rows])
                by_fold.append(np.interp(FALSE_RATES, false, true))
                pairs.append(positive.sum() * (~positive).sum())
        if pairs:
            curves.append(np.average(by_fold, axis=0, weights=pairs))
    return np.mean(curves, axis=0)


def _roc(axes: Axes, answers: dict[str, Prediction], areas: dict[str, float]) -> None:
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.6)
    for place, (method, area) in enumerate(reversed(areas.items())):
        colour, dashes = LINES[method]
        curve = np.r_[0, FALSE_RATES], np.r_[0, mean_roc(answers[method])]
        axes.plot(*curve, dashes, color=colour, linewidth=1.4 if method == "model" else 1)
        text = f"AUROC {area:.2f}" if method == "model" else f"{area:.2f}"
        offset = (-2, 3 + 9 * place)
        axes.annotate(text, (1, 0), offset, textcoords="offset points", color=colour, ha="right")
    ends, ticks = (-0.01, 1.01), [0, 0.5, 1]
    axes.set(xlim=ends, ylim=ends, xticks=ticks, yticks=ticks, aspect="equal", anchor="N")


def _points(axes: Axes, x: Floats, y: Floats) -> None:
    many = len(x) > MOST_VECTOR_POINTS
    size, alpha = (3, 0.25) if many else (9, 0.55)
    axes.scatter(x, y, size, BLUE, alpha=alpha, linewidths=0, rasterized=many)


def _groups(values: Floats, person: Positions) -> Positions:
    """Each row's group, in the order of its person's mean value. Each has several people."""
    means = pd.Series(values).groupby(person).mean()
    count = min(len(means) // FEWEST_PEOPLE, MOST_GROUPS)
    group_of_person = (means.rank(method="first") - 1) * count // len(means)
    return np.asarray(group_of_person[person], np.intp)


def _group_means(axes: Axes, x: Floats, y: Floats, groups: Positions) -> None:
    by_group = pd.DataFrame({"x": x, "y": y}).groupby(groups)
    means, spreads = by_group.mean(), by_group.std()
    axes.errorbar(
        means["x"], means["y"], spreads["y"], spreads["x"], "o", color=BLUE, ms=3.5, elinewidth=0.5
    )


def _equality(axes: Axes, note: str) -> None:
    limits = [*axes.get_xlim(), *axes.get_ylim()]
    ends = min(limits), max(limits)
    axes.plot(ends, ends, color=GREY, linewidth=0.6)
    axes.set(xlim=ends, ylim=ends, aspect="equal", anchor="N")
    axes.text(0.04, 0.97, note, transform=axes.transAxes, va="top")


def _limits_of_agreement(axes: Axes, misses: Floats) -> None:
    bias, reach = misses.mean(), AGREEMENT_SD * misses.std(ddof=1)
    for level, dashes in ((bias, "-"), (bias - reach, "--"), (bias + reach, "--")):
        axes.axhline(level, color=INK, linestyle=dashes, linewidth=0.7)
        text = typeset(level, "mae", signed=True)
        axes.text(1.02, level, text, transform=axes.get_yaxis_transform(), va="center")


def _risks(axes: Axes, groups: Sequence[Record]) -> None:
    for method in ("cox", "model"):
        colour, dashes = LINES[method]
        own = [row for row in groups if row["method"] == method]
        at, seen, low, high = columns(own, "predicted", "observed", "low", "high")
        axes.plot(at, seen, dashes, color=colour, marker="o", markersize=3, linewidth=1)
        if method == "model":
            axes.vlines(at, low, high, color=colour, linewidth=0.7)
    ends = 0, min(1, 1.05 * columns(groups, "high", "predicted").max()) or 1
    axes.plot(ends, ends, color=GREY, linewidth=0.6)
    axes.set(xlim=ends, ylim=ends, aspect="equal", anchor="N")
