"""Training and answering on one core, beside an earlier release in the same run.

    python benchmarks/speed.py [SECTION ...] [--release CHECKOUT] [--work DIR]

Each section runs in a process of its own, through the public interface. All data is simulated.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch.utils._python_dispatch import TorchDispatchMode

import sominfer as si
from sominfer.simulation.people import SCORES, TRAITS, draw_person
from sominfer.training.module import BINModule

Figures = dict[str, float]

HERE = Path(__file__).resolve().parents[1]
IS_RELEASE = not hasattr(si, "measures")
PAPER: dict[str, Any] = {"modalities": ["eeg", "ecg", "breathing"], "model": {"encoder": "patch"}}
BINARY = [{"name": name, "binarize": "mean"} for name in SCORES]
NIGHTS = 256


def seconds(work: Callable[..., Any], *arguments: Any, **named: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work(*arguments, **named)
    return time.perf_counter() - start, result


def people(count: int, seed: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    drawn = [draw_person(random) for _ in range(count)]
    return pd.DataFrame([one.traits | one.scores for one in drawn])


def related(rows: int, variables: int, seed: int) -> pd.DataFrame:
    """Variables that share four causes."""
    loadings = np.random.default_rng(0).normal(size=(4, variables)) / 2
    random = np.random.default_rng(seed)
    values = random.normal(size=(rows, 4)) @ loadings + random.normal(size=(rows, variables))
    return pd.DataFrame(values).add_prefix("v")


def half_hidden(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    hide = np.random.default_rng(2).random((len(table), len(names))) < 0.5
    return table.assign(**table[names].mask(hide))


def accuracy(truth: pd.DataFrame, asked: pd.DataFrame, answers: pd.DataFrame) -> Figures:
    names = [name for name in truth if f"{name}_low" in answers]
    hidden = asked[names].isna().to_numpy()
    errors = ((answers[names] - truth[names]) / truth[names].std()).to_numpy()[hidden]
    inside = np.transpose(
        [truth[n].between(answers[f"{n}_low"], answers[f"{n}_high"]) for n in names]
    )
    return {"RMSE in deviations": np.sqrt(np.mean(errors**2)), "coverage": inside[hidden].mean()}


def cohort(work: Path, nights: int, minutes: int, rows: int) -> si.Dataset:
    """`rows` recordings, which are copies of a few nights. Each version makes its own store."""
    folder = work / f"{nights}x{minutes}"
    store = folder / f"{rows}-{IS_RELEASE}.zarr"

    def command(*arguments: object) -> None:
        line = [sys.executable, "-m", "sominfer", *map(str, arguments)]
        subprocess.run(line, check=True, capture_output=True)

    if not folder.exists():
        command("simulate", "--out", folder, "--people", nights, "--minutes", minutes)
    if not store.exists():
        files, copies = sorted(folder.glob("edf/*.edf")), folder / f"{rows}-copies"
        for row in range(rows) if not copies.exists() else ():
            copies.mkdir(exist_ok=True)
            original = files[row % len(files)]
            (copies / f"n{row}.edf").hardlink_to(original)
            for scoring in folder.glob(f"edf/{original.stem}-nsrr.xml"):
                (copies / f"n{row}-nsrr.xml").hardlink_to(scoring)
        command("ingest", copies, "--out", store)
    table = people(rows, 0).assign(id=[f"n{row}" for row in range(rows)])
    return si.Dataset(table, store, "id")


class Counter(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not op.is_view
        return op(*args, **(kwargs or {}))


def operations(work: Path) -> Figures:
    """In the last step of a run on 8 binary variables: forward and backward, views not counted."""
    counter = Counter()

    def counted(method: Callable[..., Any], afresh: bool) -> Callable[..., Any]:
        def call(*arguments: Any, **named: Any) -> Any:
            counter.count *= not afresh
            with counter:
                return method(*arguments, **named)

        return call

    BINModule.training_step = counted(BINModule.training_step, afresh=True)
    BINModule.backward = counted(BINModule.backward, afresh=False)
    whole = cohort(work, 24, 5, 24)
    gaps = whole.with_table(half_hidden(whole.table, list(SCORES)))
    quick = {"training": {"epochs": 2, "batch_rows": 12}, "split": {"validation": 0}}
    inputs = {"no signals": {"modalities": []}, "patch": PAPER} | (
        {} if IS_RELEASE else {"summary": {}}
    )
    steps = {
        "BIN": (whole, False),
        "BIN, labels missing": (gaps, False),
        "CBIN, labels missing": (gaps, {"warmup_epochs": 0}),
    }
    found: Figures = {}
    for name, settings in inputs.items():
        for step, (data, cbin) in steps.items():
            si.fit(data, BINARY, list(TRAITS)[:2], cbin=cbin, progress=False, **quick, **settings)
            found[f"{step}; {name}"] = counter.count
    return found


def table(work: Path) -> Figures:
    si.fit(people(50, 0), SCORES, training={"epochs": 1})
    fits = [seconds(si.fit, people(800, 0), SCORES, list(TRAITS), progress=False) for _ in range(5)]
    took, model = min(fits, key=lambda fit: fit[0])
    truth = people(10_000, 1)
    asked = half_hidden(truth, list(SCORES))
    answering, answers = seconds(model.infer, asked)
    found = {"fitting 800 rows, s": took, "the posterior of 10,000 rows, s": answering}
    return found | accuracy(truth, asked, answers)


def variables(work: Path) -> Figures:
    found: Figures = {}
    for count in (10, 20, 40, 80):
        rows = related(1000, count, 0)
        model = si.fit(rows, list(rows), training={"epochs": 8}, progress=False)
        asked = half_hidden(related(1600 // count, count, 1), list(rows))
        found[f"{count} variables, ms a row"] = 1000 * seconds(model.infer, asked)[0] / len(asked)
    return found


def covariates(work: Path) -> Figures:
    found: Figures = {}
    for count in (1000, 4000):
        rows = related(100, 2 + count, 0)
        names = list(rows)
        model = si.fit(rows, names[:2], names[2:], training={"epochs": 1}, progress=False)
        found[f"one row, {count:,} covariates, s"] = seconds(model.infer, rows[:1], ["v0"])[0]
    return found


def wide(work: Path) -> Figures:
    """The whole `train` command on 80 variables, and then questions with half of them hidden."""
    if IS_RELEASE:
        return {}  # its model card alone would take most of an hour
    rows, truth = related(1000, 80, 0), related(300, 80, 1)
    rows.to_csv(work / "wide.csv", index=False)
    command = [sys.executable, "-m", "sominfer", "train", work / "wide.csv", "--out", work / "wide"]
    command += ["--variables", ",".join(rows)]
    took, done = seconds(subprocess.run, command, check=True, capture_output=True, text=True)
    asked = half_hidden(truth, list(rows))
    with warnings.catch_warnings(record=True, action="always") as caught:
        answers = si.load(work / "wide").infer(asked)
    doubts = sum("unlikely" in str(text) for text in (done.stderr, *caught))
    return {"train, s": took, "warnings of unlikely rows": doubts} | accuracy(truth, asked, answers)


def nights(work: Path) -> Figures:
    """Whole runs of 30 epochs on 8-hour nights, from the first read of the store to the end.

    The second finds the nights described, as the report's retrainings do.
    """
    found: Figures = {}
    run = {"training": {"epochs": 30}, "split": {"validation": 0}, "progress": False}
    inputs = {"patch": PAPER} | ({} if IS_RELEASE else {"the default": {}})
    for name, settings in inputs.items():
        data = cohort(work, 4, 480, NIGHTS // 4)
        for turn in ("first run", "second run"):
            took = seconds(si.fit, data, BINARY, list(TRAITS)[:2], **run, **settings)[0]
            found[f"{name}, {turn}, nights a second"] = 30 * len(data) / took
    return found


SECTIONS = {one.__name__: one for one in (operations, table, variables, covariates, wide, nights)}


def measured(section: str, checkout: Path, work: Path) -> Figures:
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    environment = os.environ | threads | {"PYTHONPATH": str(checkout.resolve())}
    command = [sys.executable, __file__, section, "--work", str(work), "--here"]
    return json.loads(subprocess.check_output(command, env=environment, cwd=work))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; default all")
    parser.add_argument("--release", type=Path, help="a checkout of the release to compare with")
    parser.add_argument("--work", type=Path, help="keep the simulated cohorts in this folder")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.here:
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        warnings.simplefilter("ignore", si.SominferWarning)
        return print(json.dumps(SECTIONS[args.sections[0]](args.work)))
    with tempfile.TemporaryDirectory() as scratch:
        work = (args.work or Path(scratch)).resolve()
        checkouts = {"now": HERE} | ({"release": args.release} if args.release else {})
        for section in args.sections or SECTIONS:
            found = {name: measured(section, place, work) for name, place in checkouts.items()}
            print(f"{section}\n{pd.DataFrame(found).round(3).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
