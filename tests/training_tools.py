"""What the training tests share, and plug-in encoders that they name by import path."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import load_file
from torch import nn

from sominfer.models.encoders.base import Encoder
from sominfer.training.module import BINModule

SMALL = {"orders": 1, "hidden": [8], "encoder_width": 4}


class Means(nn.Module):
    """Skips a modality that no night of the batch has, as a user's encoder might."""

    dropout = 0.0

    def __init__(self, shapes, width):
        super().__init__()
        self.width = width
        self.maps = nn.ModuleDict({name: nn.Linear(s.rows, width) for name, s in shapes.items()})

    def forward(self, signals):
        context = 0
        for name, (data, mask) in signals.items():
            context = context + torch.zeros(len(data), self.width)
            if mask.any():
                usable = mask.repeat_interleave(data.shape[2] // mask.shape[2], dim=2)
                mean = (data.float() * usable).sum(2) / usable.sum(2).clamp(min=1)
                context = context + self.maps[name](mean / 20) * mask.any((1, 2))[:, None]
        return nn.functional.dropout(context, self.dropout, self.training)


class Summarising(Encoder):
    """Two learnt numbers, then each row's mean over the night, in a block for each signal."""

    def __init__(self, shapes, width):
        super().__init__()
        self.learnt = Means(shapes, 2)
        self.summary_blocks = tuple(shape.rows for shape in shapes.values())
        self.width = 2 + sum(self.summary_blocks)

    def forward(self, signals):
        means = []
        for data, mask in signals.values():
            usable = mask.repeat_interleave(data.shape[2] // mask.shape[2], dim=2)
            means.append((data.float() * usable).sum(2) / usable.sum(2))
        return torch.cat([self.learnt(signals), *means], 1)


class Dropping(Means):
    dropout = 0.5


class Tied(Means):
    """Two layers with one weight, and a buffer that is a view of another."""

    def __init__(self, shapes, width):
        super().__init__(shapes, width)
        self.first, self.second = nn.Linear(width, width), nn.Linear(width, width)
        self.second.weight = self.first.weight
        self.register_buffer("table", torch.eye(width))
        self.register_buffer("row", self.table[0])

    def forward(self, signals):
        return self.second(self.first(super().forward(signals)).tanh()) + self.row


class Stateful(Means):
    def get_extra_state(self):
        return {"calls": 0}

    def forward(self, signals):
        raise AssertionError("training began")


class Misshapen(Means):
    def forward(self, signals):
        return super().forward(signals)[:, :1]


class Greedy(Means):
    def forward(self, signals):
        return torch.empty(2**60, dtype=torch.uint8)


def linear_table(rows, seed=0):
    """x -> a -> b, each link adding noise of variance 1."""
    x, first, second = np.random.default_rng(seed).normal(size=(3, rows))
    return pd.DataFrame({"x": x, "a": x + first, "b": x + first + second})


def experiment(folder, study, **changes):
    """Writes a small experiment on the `study` fixture, and returns its file."""
    settings = {
        "table": str(study / "labels.csv"),
        "signals": str(study / "store.zarr"),
        "id": "id",
        "variables": [{"name": "energy", "binarize": "mean"}, "pain", "general_health"],
        "covariates": ["age"],
        "split": {"test": 0, "validation": 0.2},
        "model": SMALL,
        "training": {"epochs": 4, "batch_rows": 5, "crop_seconds": 90, "modality_dropout": 0.3},
    }
    file = folder / "experiment.yaml"
    file.write_text(json.dumps(settings | changes))
    return str(file)


def weights(model):
    return load_file(Path(model, "weights.safetensors"))


def facts(model):
    return json.loads(Path(model, "model.json").read_text())["training"]


def signalling(name, after_updates, rank=0):
    """A replacement for the module's hook that sends this process a signal in mid-run."""
    original = BINModule.on_train_batch_end

    def hook(module, *args):
        original(module, *args)
        if module.progress.updates == after_updates and module.global_rank == rank:
            os.kill(os.getpid(), signal.Signals[name])

    return hook


def start(*arguments, signalled=None, **environment):
    """Python as a process. With `signalled`, the arguments are sominfer's."""
    if signalled:
        script = (
            "import sys, training_tools as t, sominfer.cli as cli;"
            f"t.BINModule.on_train_batch_end = t.signalling(*{signalled!r}); sys.exit(cli.main())"
        )
        arguments = ("-c", script, *arguments)
    paths = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def finish(*processes):
    """Each process's exit status and output. One that hangs is ended, with its children."""
    try:
        outputs = [process.communicate(timeout=400)[0] for process in processes]
    finally:
        for process in processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    return [process.returncode for process in processes], "\n".join(outputs)
