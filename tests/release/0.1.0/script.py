"""A user's script against release 0.1.0, run in its study folder: script.py OUT.

It calls every public name. `expected/` holds what it wrote under that release.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import sominfer as si

out = Path(sys.argv[1])
out.mkdir(exist_ok=True)
store, folder = "out/stores/clinic.zarr", "out/models/clinic"
table = pd.read_csv("data/clinic/labels.csv", dtype={"id": str}, na_values=[-9])
table = table.rename(columns={"Gender": "sex"})

model = si.load(folder)
assert isinstance(model, si.Predictor)
people = si.Dataset(table.assign(pain=None), store, "id", "patient", pattern="night-{id}")
model.infer(people).to_csv(out / "infer.csv")
model.infer(people, ["energy"], method="map", coverage=0.8).to_csv(out / "map.csv")
model.measure_next(people, "energy").to_csv(out / "next.csv")
model.sample(people, 2, seed=1).to_csv(out / "sample.csv")

done = si.ingest("data/clinic/edf", out / "store.zarr", 1, None)
assert len(done.new) == len(table) and not (done.reused or done.removed or done.set_aside)
assert not done.skipped
fresh = si.Dataset(df=table, signals=done, id="id", person="patient", pattern="night-{id}")
model.infer(fresh, targets=["pain"]).to_csv(out / "fresh-store.csv")

settings = {"model": {"encoder": "patch"}, "modalities": ["eeg", "ecg", "breathing"]}
own = si.fit(fresh, ["energy", "pain"], ["age"], 3, training={"epochs": 3}, **settings)
own.save(out / "model")
si.load(out / "model").infer(fresh, ["energy"]).to_csv(out / "fit.csv")

try:
    model.infer(people, targets=["nothing"])
except si.SominferError:
    assert issubclass(si.SominferWarning, UserWarning)
else:
    raise AssertionError("a target that is no variable was accepted")

x = np.random.default_rng(0).normal(size=(40, 2))
tggm = {"hidden_layer_sizes": 8, "steps": 40, "weight_decay": 0.05, "random_state": 0}
amount = si.TGGMRegressor(**tggm).fit(x, x.sum(1)).predict(x[:5])
chance = si.TGGMClassifier(**tggm).fit(x, x[:, 0] > 0).predict_proba(x[:5])[:, 1]
pd.DataFrame({"amount": amount, "chance": chance}).to_csv(out / "tggm.csv")


def command(*arguments):
    line = [sys.executable, "-m", "sominfer", *map(str, arguments)]
    return subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True).stdout


command("infer", folder, "data/clinic/labels.csv", "--signals", store, "--out", out / "filled.csv")
night = command("infer", folder, "data/clinic/edf/night-001.edf", "--known", "age=63", "--json")
(out / "night.json").write_text(night)
command("evaluate", folder, "--workers", 1, "--out", out / "report")
