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


def units(record: Record) -> str:
    return "-".join(map(str, record["hidden"]))


def errors(record: Record) -> dict[str, str]:
    rmse = {name: record["methods"][name]["rmse"] for name in METHODS}
    published, error = PUBLISHED[record["data"]]
    best = min(np.mean(rmse[name]) for name in VARIANTS)
    return {
        "set": record["data"],
        "units": units(record),
        **{name: summary(values) for name, values in rmse.items()},
        "published TGGM": with_error(published, error),
        "gap, in published s.e.": f"{(best - published) / error:+.1f}",
    }


def uncertainty(record: Record) -> dict[str, str]:
    row = {"set": record["data"], "units": units(record)}
    for name in VARIANTS:
        result = record["methods"][name]
        row[f"{name} log-likelihood"] = summary(result["log_likelihood"])
        row[f"{name} 95% coverage"] = f"{np.mean(result['coverage_95']):.1%}"
    return row


def accuracies(record: Record) -> dict[str, str]:
    scores = {name: np.array(record["methods"][name]["accuracy"]) for name in METHODS}
    best = max((scores[name] for name in VARIANTS), key=np.mean)
    return {
        "set": record["data"],
        "units": units(record),
        **{name: summary(values) for name, values in scores.items()},
        "better TGGM less ReLU": summary(best - scores["ReLU"]),
    }


def markdown(rows: list[dict[str, str]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+")
    records = [json.loads(path.read_text()) for path in parser.parse_args().results]
    records.sort(key=lambda record: (record["data"], len(record["hidden"]), record["hidden"]))
    tables = [errors, uncertainty] if "rmse" in records[0]["methods"]["ReLU"] else [accuracies]
    print("\n".join(markdown([*map(table, records)]) for table in tables), end="")


if __name__ == "__main__":
    main()
