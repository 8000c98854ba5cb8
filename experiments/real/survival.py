"""Times to an event beside Cox's model: two of lifelines' tables, and SIMULATED Weibull times.

GBSG2 (Schumacher et al., 1994) and Rossi (Rossi et al., 1980) are cross-validated in five folds.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import protocol
from lifelines import CoxPHFitter, datasets
from lifelines.utils import concordance_index
from protocol import Results
from sklearn.model_selection import KFold

import sominfer as si

TABLES = {
    "GBSG2": (datasets.load_gbsg2, "time", "cens", 1825),
    "Rossi": (datasets.load_rossi, "week", "arrest", 52),
}
HORIZONS, SHAPE = (0.3, 0.6, 1.0), 1.5


def outcome(time: str, event: str, *horizons: float) -> dict[str, object]:
    columns = {"time": time, "event": event, "event_is": 1}
    return {"name": "y", "kind": "survival", "horizons": horizons, **columns}


def real_tables(seed: int) -> Results:
    for name, (load, time, event, horizon) in TABLES.items():
        table = load()
        facts, numbers = (
            list(table.columns.drop([time, event])),
            pd.get_dummies(table, drop_first=True),
        )
        declared = outcome(time, event, horizon)
        plans = {"as covariates": ([declared], facts), "as variables": ([declared, *facts], [])}
        found: dict[str, list[float]] = {}
        for a, b in KFold(5, shuffle=True, random_state=seed).split(table):
            cox = CoxPHFitter().fit(numbers.iloc[a], time, event)
            risks = {"Cox": cox.predict_partial_hazard(numbers.iloc[b])}
            for how, plan in plans.items():
                model = si.fit(table.iloc[a], *plan, seed, progress=False)
                risks[f"facts {how}"] = model.infer(table.iloc[b], ["y"]).iloc[:, 0]
            for method, risk in risks.items():
                score = concordance_index(table[time].iloc[b], -risk, table[event].iloc[b])
                found.setdefault(method, []).append(score)
        for method, scores in found.items():
            yield f"{name}, {method}", {"concordance": float(np.mean(scores))}


def weibull(rows: int, random: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """About 60% are censored. With the table comes each row's true risk by the horizons."""
    x = random.normal(size=(rows, 3))
    rate = 0.6 * np.exp(x @ [0.8, -0.5, 0])
    time = (random.exponential(size=rows) / rate) ** (1 / SHAPE)
    censoring = random.uniform(0, 1.8, rows)
    table = pd.DataFrame(x, columns=["a", "b", "c"])
    table = table.assign(time=np.minimum(time, censoring), event=(time <= censoring).astype(int))
    return table, 1 - np.exp(-rate[:, None] * np.array(HORIZONS) ** SHAPE)


def simulated(seed: int) -> Results:
    random = np.random.default_rng(seed)
    (train, _), (test, truth) = weibull(2000, random), weibull(5000, random)
    model = si.fit(train, [outcome("time", "event", *HORIZONS)], ["a", "b", "c"], seed)
    cox = CoxPHFitter().fit(train, "time", "event")
    by_cox = cox.predict_survival_function(test, times=HORIZONS)
    by_model = model.infer(test, ["y"]).filter(like="y_risk_")
    for method, risks in {"Cox": 1 - by_cox, "sominfer": by_model.T}.items():
        gaps = []
        for risk, true in zip(risks.to_numpy(), truth.T, strict=True):
            gaps += [abs((risk - true)[tenth].mean()) for tenth in np.split(risk.argsort(), 10)]
        scores = {"mean_gap": np.mean(gaps), "worst_gap": max(gaps)}
        yield f"Weibull, {method}", {"censored": 1 - train["event"].mean(), **scores}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    protocol.report(lambda seed: iter([*simulated(seed), *real_tables(seed)]), args.seeds, args.out)


if __name__ == "__main__":
    main()
