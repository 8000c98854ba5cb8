"""Print the results of regression.py or classification.py as Markdown, beside the published."""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import sem

VARIANTS = ["TGGM-BP", "TGGM-ML"]
METHODS = ["ReLU", *VARIANTS]
# Su et al. (2016): the test RMSE and standard error of the better TGGM variant.
PUBLISHED = {
    "boston": (2.820, 0.2565),
    "concrete": (5.395, 0.2404),
    "energy": (1.029, 0.1206),
    "kin8nm": (0.083, 0.0034),
    "naval": (0.00057, 0.0001),
    "power": (3.949, 0.1478),
    "protein": (4.431, 0.0292),
    "wine-red": (0.625, 0.0340),
    "yacht": (0.841, 0.2028),
}

Record = dict[str, Any]


def with_error(mean: float, error: float) -> str:
    """Both numbers, to the error's second significant digit."""
    digits = max(0, 1 - int(np.floor(np.log10(error)))) if error > 0 else 2
    return f"{mean:.{digits}f} ± {error:.{digits}f}"


def summary(values: Any) -> str:
    return with_error(np.mean(values), sem(values)) if len(values) > 1 else f"{values[0]:.4g}"


def heading(record: Record) -> dict[str, str]:
    return {"set": record["data"], "units": "-".join(map(str, record["hidden"]))}


def errors(record: Record) -> dict[str, str]:
    rmse = {name: record["methods"][name]["rmse"] for name in METHODS}
    row = heading(record) | {name: summary(values) for name, values in rmse.items()}
    if record["data"] not in PUBLISHED:
        return row | {"published TGGM": "", "gap of BP, ML": ""}
    published, error = PUBLISHED[record["data"]]
    gaps = (f"{(np.mean(rmse[name]) - published) / error:+.1f}" for name in VARIANTS)
    return row | {"published TGGM": with_error(published, error), "gap of BP, ML": ", ".join(gaps)}


def uncertainty(record: Record) -> dict[str, str]:
    row = heading(record)
    for name in VARIANTS:
        result = record["methods"][name]
        row[f"{name} log-likelihood"] = summary(result["log_likelihood"])
        row[f"{name} 95% coverage"] = f"{np.mean(result['coverage_95']):.1%}"
    return row


def accuracies(record: Record) -> dict[str, str]:
    scores = {name: np.array(record["methods"][name]["accuracy"]) for name in METHODS}
    return {
        **heading(record),
        **{name: summary(values) for name, values in scores.items()},
        **{f"{name} less ReLU": summary(scores[name] - scores["ReLU"]) for name in VARIANTS},
    }


def choices(record: Record) -> dict[str, str]:
    """How many splits picked each candidate, and the CPU time of all the fits."""
    row = heading(record)
    for name, result in record["methods"].items():
        counts = np.bincount(result["choice"], minlength=len(record["candidates"]))
        row[f"{name} choices"] = " / ".join(map(str, counts))
    seconds = (f"{result['cpu_seconds']:.0f}" for result in record["methods"].values())
    return row | {"CPU seconds": " / ".join(seconds)}


def markdown(rows: list[dict[str, str]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    records = [json.loads(path.read_text()) for path in parser.parse_args().results]
    records.sort(key=lambda record: (record["data"], len(record["hidden"]), record["hidden"]))
    tables = [errors, uncertainty] if "rmse" in records[0]["methods"]["ReLU"] else [accuracies]
    print("\n".join(markdown([*map(table, records)]) for table in [*tables, choices]), end="")


if __name__ == "__main__":
    main()
