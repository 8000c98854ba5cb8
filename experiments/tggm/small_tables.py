"""TGGMRegressor's default weight decay on small real tables, beside a fixed one and ridge.

    python experiments/tggm/small_tables.py DATA/uci-regression

Each table gives 300 rows to fit and the others, up to 1,000, to score. Of the UCI sets only the
first split's training rows are read.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_diabetes
from sklearn.linear_model import RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sominfer as si

FITTED, SCORED = 300, 1000


def tables(folder: Path) -> Iterator[tuple[str, NDArray, NDArray]]:
    yield "diabetes", *load_diabetes(return_X_y=True)
    for name in ("wine-red", "protein", "boston", "concrete", "energy"):
        arrays = np.load(folder / f"{name}.npz")
        rows = arrays["train_index"][0]
        yield name, arrays["x"][rows], arrays["y"][rows]


def main() -> None:
    print("| R² | default | weight_decay=0.05 | ridge |")
    for name, x, y in tables(Path(sys.argv[1])):
        order = np.random.default_rng(0).permutation(len(x))
        fitted, scored = order[:FITTED], order[FITTED : FITTED + SCORED]
        models = (
            si.TGGMRegressor(random_state=0),
            si.TGGMRegressor(weight_decay=0.05, random_state=0),
            make_pipeline(StandardScaler(), RidgeCV(np.logspace(-2, 3, 12))),
        )
        scores = (m.fit(x[fitted], y[fitted]).score(x[scored], y[scored]) for m in models)
        print(f"| {name} | {' | '.join(f'{score:.2f}' for score in scores)} |", flush=True)


if __name__ == "__main__":
    main()
