"""Checkpoints that survive a kill at any moment, and are resumed only by the run that made them."""

import hashlib
import json
import pickle
import sys
import time
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer

from sominfer.errors import SominferError, listing
from sominfer.files import replacing
from sominfer.training.cluster.preemption import SIGNALS, Preempted, requeue
from sominfer.training.feed.datamodule import Piece

FORMAT = 1


class Checkpoint:
    """The file of one run. Its name is a hash of `identity`: the settings and the data."""

    def __init__(self, folder: Path, identity: Mapping[str, Any]) -> None:
        self.identity = dict(_flatten({**identity, "format": FORMAT}))
        digest = hashlib.sha256(json.dumps(self.identity, sort_keys=True).encode()).hexdigest()
        self.file = folder / f"{digest[:16]}.ckpt"

    def save(self, snapshot: dict[str, Any]) -> None:
        with replacing(self.file) as draft, draft.open("wb") as stream:
            torch.save({"identity": self.identity, **snapshot}, stream)

    def load(self) -> dict[str, Any] | None:
        """This run's last snapshot. Other runs' are reported and left for them."""
        for other in sorted(set(self.file.parent.glob("*.ckpt")) - {self.file}):
            theirs = (_read(other) or {}).get("identity")
            cause = (
                f"it differs in {self._difference(theirs)}" if theirs else "it is not this run's"
            )
            _say(f"Not resuming from {other}: {cause}. Delete it if that run is not needed.")
        if not self.file.exists():
            return None
        snapshot = _read(self.file)
        if snapshot is None or snapshot.get("identity") != self.identity:
            raise SominferError(
                f"{self.file}: this checkpoint is damaged, or from other settings or data. "
                "Delete it to start afresh."
            )
        epoch, step, _ = snapshot["place"]
        _say(f"Resuming from {self.file} at epoch {epoch + 1}, step {step + 1}.")
        return snapshot

    def remove(self) -> None:
        self.file.unlink(missing_ok=True)

    def _difference(self, theirs: Mapping[str, Any]) -> str:
        keys = sorted({*theirs, *self.identity})
        return listing((k for k in keys if theirs.get(k) != self.identity.get(k)), 5) or "its name"


class Checkpointing(Callback):
    """Resumes at the start; saves every so often, and when told to stop.

    It saves just before a step, so that a snapshot never falls between a round and its validation.
    """

    def __init__(self, checkpoint: Checkpoint, every_seconds: float) -> None:
        self.checkpoint, self.every_seconds = checkpoint, every_seconds
        self.saved_at = time.monotonic()
        self.agreed = [0.0, 0.0]
        self.has_stepped = False

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        # Rank 0 alone touches the file, so the other nodes need not see its folder.
        found: Any = None
        if trainer.is_global_zero:
            try:
                found = self.checkpoint.load()
            except SominferError as error:
                found = error
        found = trainer.strategy.broadcast(found)
        if isinstance(found, SominferError):
            raise found
        if found is not None:
            module.resume(found)

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        SIGNALS.enter_loop()

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        SIGNALS.leave_loop()

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, _: Any, piece: Piece, __: int
    ) -> None:
        self.has_stepped = True
        # A signal reaches the ranks at different steps, or only one of them: they must agree.
        # They do so here, where the host is about to wait for the device in any case.
        if piece.closes and trainer.world_size > 1:
            self.agreed = module.summed(torch.tensor(SIGNALS.heard, device=module.device))

    def on_train_batch_start(self, trainer: Trainer, module: Any, piece: Piece, _: int) -> None:
        # Each attempt takes a step, so a job that is always warned at once still comes to an end.
        if not (piece.opens and self.has_stepped):
            return
        heard = self.agreed if trainer.world_size > 1 else SIGNALS.heard
        due = time.monotonic() - self.saved_at >= self.every_seconds
        if trainer.is_global_zero and (due or any(heard)):
            self.checkpoint.save(module.snapshot())
            self.saved_at, SIGNALS.has_saved = time.monotonic(), True
        if any(heard):
            if trainer.is_global_zero:
                _say(f"Stopped by a signal. The same command resumes from {self.checkpoint.file}.")
                requeue(only_if_running=not heard[1])
            trainer.strategy.barrier()
            raise Preempted


def _read(file: Path) -> dict[str, Any] | None:
    try:
        # The file is a zip archive, whose checksums torch.load does not look at.
        with zipfile.ZipFile(file) as archive:
            if archive.testzip() is not None:
                return None
        content = torch.load(file, map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, RuntimeError, pickle.UnpicklingError, EOFError):
        return None
    return content if isinstance(content, dict) else None


def _flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", json.dumps(value, sort_keys=True)


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
