import os

import edfio
import numpy as np
import pytest

import sominfer as si
from sominfer.simulation.write import simulate


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """23 simulated people. Four have an ECG, one has no recording, and three lack a label."""
    folder = tmp_path_factory.mktemp("training")
    labels = simulate(folder, people=23, seed=5, minutes=2)
    files = sorted(folder.glob("edf/*.edf"))
    for file in files[4:]:
        edf = edfio.read_edf(file, lazy_load_data=False)
        edf.drop_signals(["ECG"])
        edf.write(file)
    files[-1].unlink()
    labels.loc[[2, 9, 15], "pain"] = np.nan
    labels.to_csv(folder / "labels.csv", index=False)
    si.ingest(folder / "edf", out=folder / "store.zarr", workers=1)
    return folder


@pytest.fixture(autouse=True)
def no_real_job(monkeypatch):
    """Tests that run inside a SLURM job must not requeue it, nor take the user's machine flags."""
    for name in list(os.environ):
        if name.startswith(("SLURM_", "SOMINFER_")):
            monkeypatch.delenv(name)
