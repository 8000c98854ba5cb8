"""How long the command takes to refuse an input just past each stated limit, and its memory.

python benchmarks/limits.py
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import edfio
import numpy as np

MOST_SECONDS, MOST_MIB = 3, 1024
_RECORD_SECONDS, _CHANNELS = slice(244, 252), slice(252, 256)


def table(name: str, columns: list[str], rows: int = 200) -> str:
    cells = np.random.default_rng(0).integers(0, 1000, (rows, len(columns)))
    np.savetxt(name, cells, "%d", ",", header=",".join(columns), comments="")
    return name


def experiment(name: str, **content: object) -> str:
    Path(name).write_text(json.dumps(content))
    return name


def recording(folder: str, field: slice | None = None, value: str = "", seconds: int = 60) -> str:
    """An EEG, with one field of its header changed."""
    samples = np.random.default_rng(0).normal(0, 20, 100 * seconds)
    edf = edfio.Edf([edfio.EdfSignal(samples, 100, label="C4-M1", physical_dimension="uV")])
    content = bytearray(edf.to_bytes())
    if field:
        content[field] = value.ljust(field.stop - field.start).encode()
    Path(folder).mkdir()
    Path(folder, "night.edf").write_bytes(content)
    return folder


def cases() -> Iterator[tuple[str, list[str]]]:
    names = [f"x{number}" for number in range(8194)]
    wide = table("wide.csv", names)
    plan = experiment("a.yaml", table=wide, variables=names[:257])
    yield "257 variables", ["train", plan]
    plan = experiment("b.yaml", table=wide, variables=names[:1], covariates=names[1:])
    yield "8,193 covariates", ["train", plan]
    narrow = table("narrow.csv", ["a", "b"])
    plan = experiment("c.yaml", table=narrow, variables=[{"name": "a", "kind": "categorical"}])
    yield "over 64 levels", ["train", plan]
    outcome = {"name": "t", "kind": "survival", "time": "a", "event": "b"}
    plan = experiment("d.yaml", table=narrow, variables=[outcome | {"horizons": [*range(1, 18)]}])
    yield "17 horizons", ["train", plan]
    yield "a YAML of over 1 MiB", ["train", experiment("e.yaml", variables=names * 20)]

    with Path("large.csv").open("wb") as file:
        file.truncate(2**29 + 1)
    yield "a table of over 512 MiB", ["train", "large.csv", "--variables", "a"]
    Path("cells.csv").write_text(",".join(names[:1000]) + "\n" + ("1," * 999 + "1\n") * 50_001)
    yield "over 50 million cells", ["train", "cells.csv", "--variables", "x1"]

    yield "8 days", ["ingest", recording("days", _RECORD_SECONDS, "12", 57_600)]
    yield "1,025 channels", ["ingest", recording("channels", _CHANNELS, "1025")]
    yield "100,000 Hz", ["ingest", recording("rate", _RECORD_SECONDS, "0.001")]
    events = Path(recording("events"), "night_events.csv")
    events.write_text("onset,duration,event\n" + "1,10,hypopnea\n" * 500_001)
    yield "500,001 events", ["check", "events"]


def main() -> int:
    print(f"{'input':26}seconds  peak MiB  the command says")
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for name, arguments in cases():
            command = [sys.executable, "-m", "sominfer", *arguments, "--out", "out"]
            start = time.perf_counter()
            child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
            assert child.stdout
            lines = child.stdout.read().decode().splitlines()
            peak_mib = os.wait4(child.pid, 0)[2].ru_maxrss / 1024
            seconds = time.perf_counter() - start
            said = next(
                (line for line in lines if "limit" in line or "most" in line), lines[-1]
            ).strip()
            print(f"{name:26}{seconds:7.1f}{peak_mib:10.0f}  {said[:110]}", flush=True)
            missed |= seconds > MOST_SECONDS or peak_mib > MOST_MIB
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
