"""Charts of the held-out answers themselves, with a panel for each variable."""

from collections.abc import Callable, Iterator, Sequence
from string import ascii_lowercase
from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import roc_curve

from sominfer.evaluation.report.style import AMBER, BLUE, GREY, INK, PLUM, TEAL, WIDTHS_INCH
from sominfer.evaluation.report.wording import Report, method_name, number
from sominfer.evaluation.scoring.metrics import Positions, Prediction
from sominfer.evaluation.scoring.resampling import FEWEST_PEOPLE, Floats
from sominfer.evaluation.scoring.results import Results
from sominfer.evaluation.scoring.tables import Record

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

    def dots(axes: Axes, x: Floats, y: Floats, rows: Positions, by: Floats) -> None:
        if in_groups:
            _group_means(axes, x, y, _groups(by, results.draws.person[rows]))
        else:
            _points(axes, x, y)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], min_n_ticks=3))

    def predicted(axes: Axes, name: str) -> None:
        answers = results.single("model", name)
        rows = answers.labelled()
        dots(axes, answers.truth[rows], answers.point[rows], rows, by=answers.point[rows])
        r2, mae = (scores.get((name, "model", metric)) for metric in ("r2", "mae"))
        _equality(axes, f"R² {number(r2, 'r2')}\nMAE {number(mae, 'mae')}".replace("-", "−"))

    def agreement(axes: Axes, name: str) -> None:
        answers = results.single("model", name)
        rows = answers.labelled()
        misses = answers.point[rows] - answers.truth[rows]
        means = answers.truth[rows] + misses / 2
        dots(axes, means, misses, rows, by=means)
        _limits_of_agreement(axes, misses)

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
            figure, {m: method_name(report, m) for m in LINES if (names[0], m, "auroc") in scores}
        )
        yield "roc", figure
    yield from draw_scatters(report, results, in_groups=True).items()
    groups: dict[str, list[Record]] = {}
    for row in report["tables"]["risk_groups"]:
        groups.setdefault(f"{row['variable']} by {row['horizon']:g}", []).append(row)
    if names := list(groups)[:MOST_PANELS]:
        labels = "Predicted risk", "Observed risk (Kaplan–Meier)"
        figure = _grid(names, lambda axes, name: _risks(axes, groups[name]), *labels)
        shown = [method for method in ("model", "cox") if method in results.methods]
        _legend(figure, {method: method_name(report, method) for method in shown})
        yield "risk_calibration", figure


def _grid(names: Sequence[str], draw: Callable[[Axes, str], None], x: str, y: str) -> Figure:
    """One panel fills a journal's column, and more its page."""
    count = len(names)
    columns = count if count < 5 else 3 if count in (5, 6, 9) else 4
    rows, width = -(-count // columns), WIDTHS_INCH[count > 1]
    height = rows * min(0.9 * width / columns, 2.8) + 0.45
    figure = Figure(figsize=(width, height), layout="constrained")
    for at, name in enumerate(names):
        axes = figure.add_subplot(rows, columns, at + 1)
        axes.set(xlabel=x * (at + columns >= count), ylabel=y * (at % columns == 0))
        plain = "".join(letter if letter.isprintable() else " " for letter in name)
        room = 96 // max(columns, 2)
        title = plain if len(plain) <= room else plain[: room - 1] + "…"
        axes.set_title(f"{ascii_lowercase[at]}  " * (count > 1) + title, loc="left", pad=4)
        draw(axes, name)
    return figure


def _legend(figure: Figure, titles: dict[str, str]) -> None:
    lines = [Line2D([], [], color=LINES[m][0], linestyle=LINES[m][1]) for m in titles]
    columns = 4 if len(figure.axes) > 1 else 2
    figure.legend(lines, titles.values(), loc="outside lower center", ncols=columns)


def mean_roc(answers: Prediction) -> Floats:
    """The sensitivity at FALSE_RATES, averaged over folds and levels as the AUROC is."""
    assert answers.probabilities is not None
    curves = []
    for level in range(answers.probabilities.shape[1] == 2, answers.probabilities.shape[1]):
        total, pairs = np.zeros(len(FALSE_RATES)), 0
        for fold in np.unique(answers.fold):
            rows = answers.labelled(answers.fold == fold)
            positive = answers.truth[rows] == level
            if weight := positive.sum() * (~positive).sum():
                false, true, _ = roc_curve(positive, answers.probabilities[rows, level])
                total, pairs = total + weight * np.interp(FALSE_RATES, false, true), pairs + weight
        if pairs:
            curves.append(total / pairs)
    return np.mean(curves, axis=0)


def _roc(axes: Axes, answers: dict[str, Prediction], areas: dict[str, float]) -> None:
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.6)
    for place, (method, area) in enumerate(reversed(areas.items())):
        colour, dashes = LINES[method]
        curve = np.r_[0, FALSE_RATES], np.r_[0, mean_roc(answers[method])]
        axes.plot(*curve, dashes, color=colour, linewidth=1.4 if method == "model" else 1)
        text = f"{'AUROC ' * (method == 'model')}{area:.2f}"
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
        text = number(level, "mae", signed=True).replace("-", "−")
        axes.text(1.02, level, text, transform=axes.get_yaxis_transform(), va="center")


def _risks(axes: Axes, groups: Sequence[Record]) -> None:
    for method in ("cox", "model"):
        own, (colour, dashes) = [row for row in groups if row["method"] == method], LINES[method]
        at, seen, low, high = (
            [r[k] for r in own] for k in ("predicted", "observed", "low", "high")
        )
        axes.plot(at, seen, dashes, color=colour, marker="o", markersize=3, linewidth=1)
        if method == "model":
            axes.vlines(at, low, high, color=colour, linewidth=0.7)
    ends = 0, min(1, 1.05 * max(max(row["high"], row["predicted"]) for row in groups)) or 1
    axes.plot(ends, ends, color=GREY, linewidth=0.6)
    axes.set(xlim=ends, ylim=ends, aspect="equal", anchor="N")
