"""A report's figures and findings in words, for the page, the terminal and the model card."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from sominfer.errors import listing
from sominfer.evaluation.scoring import verdicts
from sominfer.evaluation.scoring.metrics import METRICS_OF
from sominfer.evaluation.scoring.tables import CONDITIONS

Report = dict[str, Any]

METRICS = {
    "accuracy": "Accuracy (%)",
    "balanced_accuracy": "Balanced accuracy (%)",
    "auroc": "AUROC",
    "brier": "Brier score",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "concordance": "Concordance",
    "time_auroc": "Time-dependent AUROC",
    "time_brier": "Brier score by the horizon",
}
PERCENTAGES = ("accuracy", "balanced_accuracy", "coverage", "error_removed")
UNITLESS = {"auroc": 3, "brier": 3, "r2": 2, "calibration": 3}
UNITLESS |= dict.fromkeys(METRICS_OF["concordance"], 3)
SHORT_NAMES = {"others": "Others alone", "measures": "Measures"}
SOURCES = {
    "signals": "signals",
    "covariates": "the covariates",
    "others": "the other variables",
}


def number(value: float | None, metric: str, signed: bool = False) -> str:
    if value is None:
        return "undefined"
    sign = "+" if signed else ""
    if metric in PERCENTAGES:
        return f"{100 * value:{sign}z.1f}"
    if metric in UNITLESS:
        return f"{value:{sign}z.{UNITLESS[metric]}f}"
    return f"{value:{sign},.0f}" if 100 <= abs(value) < 1e9 else f"{value:{sign}#.3g}"


def typeset(value: float | None, metric: str, signed: bool = False) -> str:
    """With a true minus sign, for a page or a figure."""
    return number(value, metric, signed).replace("-", "−")


def method_name(report: Report, method: str) -> str:
    """What a method was given, for a column's head."""
    if report["two_sources"]:
        whole = "Both"
    elif report["context"]:
        whole = report["context"].capitalize()
    elif len(report["tables"]["variables"]) > 1:
        whole = "Other variables"
    else:
        whole = "Model"
    names = {
        "nothing": "Nothing",
        "others": "Other variables alone",
        "signals": "Signals alone",
        "covariates": "Covariates alone",
        "model": whole,
        "best_possible": "Best possible",
        "cox": "Cox model",
        "measures": "Standard measures",
        "measures_and_others": "Standard measures and other variables",
    }
    return (report["titles"] | names).get(method, method)


def lead_metrics(report: Report) -> list[str]:
    """Accuracy, concordance and R², each if some variable is of its kind."""
    return sorted({row["metric"] for row in report["tables"]["variables"]})


def conditions(report: Report) -> list[str]:
    """The methods of the opening table, which differ only in what they are given."""
    methods = dict.fromkeys(row["method"] for row in report["tables"]["metrics"])
    return [method for method in methods if method in CONDITIONS]


def main_gains(report: Report) -> list[dict[str, Any]]:
    """The gains that answer the report's first question."""
    source = report["context"] or "others"
    baseline = "others" if report["two_sources"] else "nothing"
    gains = report["tables"]["gains"]
    return [gain for gain in gains if (gain["source"], gain["against"]) == (source, baseline)]


def headline(report: Report) -> str:
    gains, source = main_gains(report), SOURCES[report["context"] or "others"]
    if not gains:
        if report["two_sources"]:
            return f"What {source} add could not be tested."
        return "The model has nothing to infer its one variable from."
    each = [gain for gain in gains if gain["variable"] is not None]
    counts = Counter(gain["verdict"] for gain in each)
    beyond = " to the other variables" if report["two_sources"] else ""
    adds = f"{source.capitalize()} add{beyond or ' information'}"
    if len(each) > 1 and counts[verdicts.ADDS]:
        if counts[verdicts.ADDS] < len(each):
            return f"{adds} for {counts[verdicts.ADDS]} of {len(each)} variables."
        if len(each) == 2:
            return f"{adds} for both variables."
        return f"{adds} for all {len(each)} variables."
    if gains[-1]["verdict"] == verdicts.ADDS:
        return f"{adds}." if len(each) == 1 else f"{adds} on average."
    if counts[verdicts.TOO_FEW] + counts[verdicts.NOT_JUDGED] == len(each):
        return f"There is too little data to tell whether {source} add anything."
    return f"{source.capitalize()} add nothing that these data can show."


def against_measures(report: Report) -> str:
    """One sentence on the model beside the standard measures, or nothing."""
    rows = [row for row in report["tables"]["measures"] if row["source"] == "model"]
    if not rows or rows[-1]["verdict"] in (verdicts.TOO_FEW, verdicts.NOT_JUDGED):
        return ""
    findings = []
    for verdict in (verdicts.BETTER, verdicts.WORSE):
        names = [row["variable"] for row in rows if row["verdict"] == verdict]
        if any(names):
            findings.append(f"{verdict} for {listing(filter(None, names), 6)}")
        elif names:
            findings.append(f"{verdict} on average")
    found = ", and ".join(findings) or "not shown to be better or worse"
    return f"Against the standard measures, the model is {found}."


def carriers(report: Report) -> dict[str, list[str]]:
    """For each modality that was left out, the variables for which that was shown to hurt."""
    found: dict[str, list[str]] = {}
    for gain in report["tables"]["gains"]:
        if gain["source"] in report["modalities"]:
            names = found.setdefault(gain["source"], [])
            if gain["verdict"] == verdicts.ADDS and gain["variable"] is not None:
                names.append(gain["variable"])
    return found


def scope(report: Report) -> str:
    """Who was scored."""
    noun = "person" if report["people"] == 1 else "people"
    if report["simulated"]:
        noun = f"simulated {noun}"
    people = f"{report['people']:,} {noun}"
    if report["rows"] != report["people"]:
        people += f" ({report['rows']:,} rows)"
    settings = report["provenance"]["settings"]["evaluation"]
    repeats = f", repeated {settings['repeats']} times" if settings["repeats"] > 1 else ""
    cohorts = f" ({', '.join(report['cohorts'])})" if report["cohorts"] else ""
    return {
        "held-out": f"{people} held out from training",
        "external": f"{people} from outside the training data{cohorts}",
        "cross-validation": f"{people}, in {settings['folds']}-fold cross-validation{repeats}",
    }[report["design"]]


def summary(report: Report) -> str:
    """The report's opening, as plain text."""
    lines = [headline(report), f"Scored on {scope(report)}."]
    for metric in lead_metrics(report):
        lines += ["", *_aligned(_scores(report, metric))]
    if sentence := against_measures(report):
        lines += ["", sentence]
    if absent := [method_name(report, row["method"]) for row in report["not_compared"]]:
        lines += ["", f"Not compared: {listing(absent)}. {report['not_compared'][0]['reason']}"]
    return "\n".join(lines)


def _scores(report: Report, metric: str) -> list[list[str]]:
    """A row for each variable that this metric leads, and a column for each method."""
    tables = report["tables"]
    values = {
        (row["variable"], row["method"]): row["value"]
        for row in tables["metrics"]
        if row["metric"] == metric
    }
    names = list(dict.fromkeys(name for name, _ in values))  # the last is None, for their mean
    methods = conditions(report)
    if tables["measures"]:
        methods.insert(methods.index("signals" if "signals" in methods else "model"), "measures")
    if (None, "cox") in values:
        methods.append("cox")
    judged = {gain["variable"]: gain["verdict"] for gain in main_gains(report)}
    heads = [SHORT_NAMES.get(method, method_name(report, method)) for method in methods]
    grid = [[METRICS[metric], *heads, "Verdict" if judged else ""]]
    if len(lead_metrics(report)) > 1:
        judged.pop(None, None)  # it is of the mean over all kinds of variable
    for name in names if len(names) > 2 else names[:1]:
        cells = [number(values[name, method], metric) for method in methods]
        grid.append([name or "mean", *cells, judged.get(name, "")])
    return grid


def _aligned(grid: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    for name, *cells, verdict in grid:
        figures = map(str.rjust, cells, widths[1:])
        yield "  ".join([name.ljust(widths[0]), *figures, verdict]).rstrip()
