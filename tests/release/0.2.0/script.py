"""A user's script against release 0.2.0, run in its study folder: script.py OUT.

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
unknown = table.assign(pain=None, years=None, died=None)

model = si.load(folder, trust=False, accelerator="cpu")
assert isinstance(model, si.Predictor)
people = si.Dataset(unknown, store, "id", "patient", pattern="night-{id}")
model.infer(people, mark_trained=True).to_csv(out / "infer.csv")
model.infer(people, ["energy"], coverage=0.8).to_csv(out / "targets.csv")
model.measure_next(people, "pain").to_csv(out / "next.csv")
assert len(model.sample(people, 2, seed=1)) == 2 * len(table)
model.embed(people).iloc[:, :12].to_csv(out / "embed.csv")
si.measures(store).to_csv(out / "measures.csv", index=False)

night = "data/clinic/edf/night-001.edf"
hypnogram = "data/clinic/edf/night-001-nsrr.xml"
known = {"age": 63, "sex": "F"}
one = model.infer(night, known=known, channels={"eeg": "EEG"}, annotations=hypnogram)
one.to_csv(out / "night.csv")
model.infer(night, ["energy"], known=known, plot=out / "night.png")
model.infer("data/clinic/ask.csv", signals=store, id="id").to_csv(out / "table.csv")
answers = model.infer("data/clinic/edf", labels="data/clinic/ask.csv", pattern="night-{id}")
answers.to_csv(out / "folder.csv")

done = si.ingest("data/clinic/edf", out / "store.zarr", 1, None, modalities=["eeg", "spo2"])
assert len(done.new) == len(table)
assert not (done.reused or done.rescored or done.removed or done.kept or done.set_aside)
assert not done.skipped
fresh = si.Dataset(df=table, signals=done, id="id", person="patient", pattern="night-{id}")

si.pretrain([done], out / "encoder", encoder_width=4, training={"epochs": 2}, seed=1)
settings = {"training": {"epochs": 2}, "pretrained_encoder": str(out / "encoder")}
own = si.fit(fresh, ["energy", "pain"], ["age"], 3, **settings)
own.save(out / "model")
assert si.load(out / "model").infer(fresh, ["energy"])["energy_sd"].notna().all()

found = model.explain(people=8)
assert {"variable", "aspect", "part", "reliance"} <= set(found.table) and found.flags is not None
found.save(out / "explanation")
plain = si.fit(table, variables=["energy", "pain"], covariates=["age"], training={"epochs": 5})
report = si.evaluate(plain, table, folds=2, training_shares=[], bootstrap=200, workers=1)
assert len(report.predictions) and len(report.tables["gains"]) and report.flags is not None
report.save(out / "plain-report")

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


command("infer", folder, "data/clinic/ask.csv", "--signals", store, "--out", out / "filled.csv")
(out / "night.json").write_text(command("infer", folder, night, "--known", "age=63", "--json"))
command("evaluate", folder, "--workers", 1, "--out", out / "report")
