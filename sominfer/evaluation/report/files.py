"""The report's folder: the page, and the same figures for scripts and for DVC."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from sominfer.files import FolderKind, replacing_folder
from sominfer.tables.write import write_csv

Report = dict[str, Any]

PAGE, EVERYTHING, METRICS = "report.html", "report.json", "metrics.json"
PREDICTIONS = "predictions.csv"
_TABLES = (
    "variables", "metrics", "gains", "subsets", "known", "reliability", "calibration", "coverage",
    "groups", "learning", "history", "excluded", "measures", "confounds", "survival", "risk_groups",
    "warnings",
)  # fmt: skip
_PLOTS = tuple(f"plots/{name}.csv" for name in ("known", "calibration", "history"))


REPORT_FOLDER = FolderKind(
    "a sominfer report",
    (PAGE, EVERYTHING, METRICS, PREDICTIONS, *_PLOTS, *(f"tables/{name}.csv" for name in _TABLES)),
)


def write_report(
    report: Report,
    page: str,
    figures: Mapping[str, Mapping[str, bytes]],
    tables: Mapping[str, pd.DataFrame],
    predictions: pd.DataFrame,
    folder: Path,
    overwrite: bool,
) -> None:
    """Replace an earlier report's files, all or none. Any others in the folder stay."""
    texts = {
        EVERYTHING: json.dumps(report, indent=1, allow_nan=False),
        METRICS: json.dumps(_metrics(report), indent=1, allow_nan=False),
        PAGE: page,
    }
    with replacing_folder(folder, REPORT_FOLDER, overwrite) as draft:
        for name, text in texts.items():
            (draft / name).write_text(text + "\n", "utf-8", "replace")
        for name, table in tables.items():
            write_csv(table.assign(simulated=report["simulated"]), draft / "tables" / f"{name}.csv")
        for name, table in _plots(report).items():
            write_csv(table, draft / "plots" / f"{name}.csv")
        write_csv(predictions, draft / PREDICTIONS)
        (draft / "figures").mkdir()
        for name, files in figures.items():
            for suffix, content in files.items():
                (draft / "figures" / f"{name}.{suffix}").write_bytes(content)


def _metrics(report: Report) -> dict[str, Any]:
    """The means over variables: few enough for one line of `dvc metrics show`."""
    metrics = {"simulated": report["simulated"], "people": report["people"]}
    for row in report["tables"]["metrics"]:
        if row["variable"] is None and row["value"] is not None:
            metrics.setdefault(row["metric"], {})[row["method"]] = round(row["value"], 4)
    return metrics


def _plots(report: Report) -> dict[str, pd.DataFrame]:
    """One column for each line, and always the same columns, since dvc.yaml names them."""
    tables = report["tables"]
    metric = min(row["metric"] for row in tables["variables"])
    known = pd.DataFrame(tables["known"]).query("metric == @metric", local_dict={"metric": metric})
    lines = known.pivot(index="known", columns="method", values="value")
    bins = pd.DataFrame(tables["reliability"], columns=["predicted", "value", "answers"])
    return {
        "known": lines.reindex(columns=["model", "others", "best_possible"]).reset_index(),
        "calibration": bins.dropna().rename(columns={"value": "observed"}),
        "history": pd.DataFrame(tables["history"], columns=["epoch", "training", "validation"]),
    }
