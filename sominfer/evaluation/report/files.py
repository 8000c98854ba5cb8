"""The report's folder: the page, and the same figures for scripts and for DVC."""

import json
import os
from pathlib import Path
from typing import Any

import pandas as pd

from sominfer.errors import SominferError
from sominfer.evaluation.report.page import render
from sominfer.evaluation.report.wording import Report, lead_metrics
from sominfer.tables.write import write_csv

PAGE, EVERYTHING, METRICS = "report.html", "report.json", "metrics.json"


def check_destination(folder: Path) -> None:
    """Find out before any training that the report can be written, and will harm nothing."""
    existing = next(one for one in (folder, *folder.absolute().parents) if one.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise SominferError(f"{folder}: cannot write in {existing}. Name another folder.")
    # DVC deletes a stage's files before a rerun, and leaves their folders.
    files = (one for one in folder.rglob("*") if one.is_symlink() or not one.is_dir())
    if not _is_report(folder) and any(one.name != f"{EVERYTHING}.partial" for one in files):
        raise SominferError(
            f"{folder}: holds files and is not a sominfer report, so it is left alone. "
            "Name a new folder, or an empty one."
        )


def _is_report(folder: Path) -> bool:
    try:
        content = json.loads((folder / EVERYTHING).read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(content, dict) and "sominfer_report" in content


def write_report(report: Report, folder: Path) -> None:
    """Replace an earlier report's files. Any others in the folder stay."""
    texts = {  # the file that marks the folder comes first, so a cut-off run can be repeated
        EVERYTHING: json.dumps(report, indent=1, allow_nan=False),
        METRICS: json.dumps(_metrics(report), indent=1, allow_nan=False),
        PAGE: render(report),
    }
    check_destination(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / f"{name}.partial").write_text(text + "\n", "utf-8", "replace")
        (folder / f"{name}.partial").replace(folder / name)
    for name, records in report["tables"].items():
        file = folder / "tables" / f"{name}.csv"
        if records:
            write_csv(pd.DataFrame(records).assign(simulated=report["simulated"]), file)
        else:
            file.unlink(missing_ok=True)
    for name, table in _plots(report).items():
        write_csv(table, folder / "plots" / f"{name}.csv")


def _metrics(report: Report) -> dict[str, Any]:
    """The means over variables: few enough for one line of `dvc metrics show`."""
    metrics = {"simulated": report["simulated"], "people": report["people"]}
    if report["design"] == "training people":
        metrics["on_training_people"] = True
    for row in report["tables"]["metrics"]:
        if row["variable"] is None and row["value"] is not None:
            metrics.setdefault(row["metric"], {})[row["method"]] = round(row["value"], 4)
    return metrics


def _plots(report: Report) -> dict[str, pd.DataFrame]:
    """One column for each line, and always the same columns, since dvc.yaml names them."""
    tables, metric = report["tables"], lead_metrics(report)[0]
    known = pd.DataFrame(tables["known"]).query("metric == @metric", local_dict={"metric": metric})
    lines = known.pivot(index="known", columns="method", values="value")
    bins = pd.DataFrame(tables["reliability"], columns=["predicted", "value", "answers"])
    return {
        "known": lines.reindex(columns=["model", "others", "best_possible"]).reset_index(),
        "calibration": bins.dropna().rename(columns={"value": "observed"}),
        "history": pd.DataFrame(tables["history"], columns=["epoch", "training", "validation"]),
    }
