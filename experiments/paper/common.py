"""What the scripts share: their flags, their output, and a bare training loop."""

import argparse
import json
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from sominfer.models.bin.loss import row_loss
from sominfer.models.bin.spec import Architecture, Composite
from sominfer.prediction.model import Model
from sominfer.prediction.rows import Rows

BATCH_ROWS = 64
# The paper's BIN has one order and Gaussian outputs. The floor is of a standardised value.
PAPER = Architecture(orders=1, likelihood="gaussian", variance_floor=0.1)


def parser_for(description: str | None) -> argparse.ArgumentParser:
    # The networks are small enough that threads only wait for each other.
    torch.set_num_threads(1)
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, required=True, help="folder for the results")
    return parser


def write_results(out: Path, runs: pd.DataFrame, summary: dict[str, Any]) -> None:
    """Every run's figures go to runs.csv, and their summary to summary.json and stdout."""
    out.mkdir(parents=True, exist_ok=True)
    runs.to_csv(out / "runs.csv", index=False, float_format="%.6g")
    # One repeat has no standard error, and JSON has no NaN.
    text = json.dumps(summary, indent=2).replace(": NaN", ": null")
    (out / "summary.json").write_text(text + "\n")
    print(text)


def mean_and_error(values: ArrayLike) -> dict[str, float]:
    """The mean of independent repeats, and its standard error."""
    series = pd.Series(np.asarray(values, float))
    return {"mean": round(series.mean(), 4), "error": round(series.sem(), 4)}


def trained_further(
    model: Model,
    rows: Rows,
    updates: int,
    rate: float,
    penalty: float = 0.0,
    cbin: Composite | None = None,
) -> Model:
    """A copy after more updates on a fixed context, so that BIN and CBIN can share a warm-up."""
    model = deepcopy(model)
    values, batches = model.values(rows), torch.Generator().manual_seed(updates)
    optimiser = torch.optim.Adam(model.network.parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, updates)
    for _ in range(updates):
        at = torch.randperm(len(rows), generator=batches)[:BATCH_ROWS]
        loss = row_loss(model.network, rows.context[at], values[at], composite=cbin).total.mean()
        optimiser.zero_grad()
        (loss + penalty * model.network.penalty()).backward()
        optimiser.step()
        schedule.step()
    return model
