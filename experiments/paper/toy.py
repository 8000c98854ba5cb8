"""The six-point toy: does CBIN learn a smoother curve, whose loss has fewer poor minima?"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from common import PAPER, mean_and_error, parser_for, trained_further, write_results
from matplotlib.figure import Figure
from scipy.signal import find_peaks
from tqdm import tqdm

from sominfer.models.bin.spec import Composite
from sominfer.prediction.model import Model
from sominfer.variables.columns import Floats
from sominfer.variables.schema import Schema

GRID = np.linspace(0, 1, 401)
# A floor this low lets the curve pass through the points, as it does in the paper.
SHARP = replace(PAPER, variance_floor=0.01)
METHODS = {"BIN": None, "CBIN": Composite(weight=0.5, inner_steps=5, inner_rate=0.1)}
POOR_NATS = 0.01


class Surface(NamedTuple):
    """Over GRID, the mean of v2 and the loss (points, grid); and each point's inferred v1."""

    curve: Floats
    losses: Floats
    inferred: Floats


def six_points(seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    v1 = rng.uniform(size=6)
    return pd.DataFrame({"v1": v1, "v2": 3 * v1 + 1 + rng.normal(size=6)})


def surfaces(points: pd.DataFrame, seed: int, updates: int) -> dict[str, Surface]:
    torch.manual_seed(seed)
    variables = [{"name": "v1", "bounds": (0, 1)}, "v2"]
    fresh = Model.build(Schema.fit(points, variables), SHARP)
    rows = fresh.prepare(points)
    warm = trained_further(fresh, rows, 3 * updates, 0.03)
    return {
        name: surface(trained_further(warm, rows, updates, 0.01, cbin=cbin), points)
        for name, cbin in METHODS.items()
    }


@torch.no_grad()
def surface(model: Model, points: pd.DataFrame) -> Surface:
    pairs = model.prepare(pd.DataFrame({"v1": GRID}).merge(points[["v2"]], how="cross"))
    network = model.network.members[0]
    features = network.embed(model.values(pairs))[:, None]
    losses = network.nll(network.prepare(pairs.context), features).sum((1, 2)).numpy()
    return Surface(
        model.answer(pairs, ["v2"], "forward")["v2"].mean[:: len(points)],
        losses.reshape(len(GRID), -1).T,
        model.answer(model.prepare(points), ["v1"], "map")["v1"].mean,
    )


def poor_minima(loss: Floats) -> int:
    """Local minima, the ends included, that are clearly worse than the best."""
    dips, _ = find_peaks(-np.pad(loss, 1, constant_values=loss.max() + 1), prominence=POOR_NATS)
    return int((loss[dips - 1] > loss.min() + POOR_NATS).sum())


def draw(points: pd.DataFrame, found: dict[str, Surface], file: Path) -> None:
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots(2, len(found), sharex=True, sharey="row")
    for (top, bottom), (name, one) in zip(axes.T, found.items(), strict=True):
        top.plot(GRID, one.curve, label="mean of $v_2$")
        top.plot(points.v1, points.v2, "ko", label="training point")
        top.plot(one.inferred, points.v2, "x", color="C1", label="inferred $v_1$")
        top.set(title=name, ylabel="$v_2$")
        bottom.plot(GRID, (one.losses - one.losses.min(1, keepdims=True))[1:].T, color="0.8")
        bottom.plot(GRID, one.losses[0] - one.losses[0].min(), "C2", label="loss, first point")
        bottom.set(xlabel="$v_1$", ylabel="loss above its minimum (nats)")
        bottom.set_yscale("symlog", linthresh=1)
        top.label_outer()
        bottom.label_outer()
    keys = [key for axis in axes[:, 0] for key in axis.get_legend_handles_labels()[0]]
    figure.legend(handles=keys, loc="outside upper center", ncols=4)
    figure.savefig(file, dpi=100)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--repeats", type=int, default=20, help="data sets")
    parser.add_argument("--updates", type=int, default=100, help="after a warm-up thrice as long")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    records = []
    for seed in tqdm(range(args.repeats), disable=None):
        points = six_points(seed)
        found = surfaces(points, seed, args.updates)
        if seed == 0:
            draw(points, found, args.out / "surfaces.png")
        records += [
            {
                "seed": seed,
                "method": name,
                "total_variation": np.abs(np.diff(one.curve)).sum(),
                "poor_minima": np.mean([poor_minima(loss) for loss in one.losses]),
                "v1_rmse": np.sqrt(np.square(one.inferred - points.v1).mean()),
            }
            for name, one in found.items()
        ]
    runs = pd.DataFrame(records)
    summary: dict[str, dict[str, object]] = {name: {} for name in METHODS}
    for measure in ("total_variation", "poor_minima", "v1_rmse"):
        by_method = runs.pivot(index="seed", columns="method", values=measure)
        for name, values in by_method.items():
            summary[name][measure] = mean_and_error(values) | {
                "median": round(values.median(), 2),
                "below_BIN_in": int((values < by_method.BIN).sum()),
                "above_BIN_in": int((values > by_method.BIN).sum()),
            }
    write_results(args.out, runs, summary)


if __name__ == "__main__":
    main()
