"""What a run shows while it trains: a bar on a terminal, lines in a job's log, and log files."""

import sys
import time
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import CSVLogger, Logger, TensorBoardLogger
from tqdm import tqdm

LINE_SECONDS = 10


def summary(record: dict[str, Any]) -> str:
    text = f"{record['phase'].upper()} loss {record['train_loss']:.3f}"
    if record["validation_loss"] is not None:
        text += f", validation {record['validation_loss']:.3f}"
    return text


class Display(Callback):
    """Shows nothing for a run that is over in a few seconds."""

    bar: tqdm

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self.printed_at = time.monotonic()
        self.bar = tqdm(
            desc="Training",
            total=module.data.epochs,
            initial=module.data.place.epoch,
            bar_format="{desc}: epoch {n:.1f} of {total} |{bar}| {elapsed}<{remaining}{postfix}",
            disable=None if trainer.is_global_zero else True,
            delay=1,
            leave=False,
        )

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        epoch, step, steps = module.data.place
        latest = module.progress.history[-1:]
        if not self.bar.disable:
            self.bar.set_postfix_str("".join(map(summary, latest)), refresh=False)
            self.bar.update(epoch + step / steps - self.bar.n)
        elif trainer.is_global_zero and time.monotonic() - self.printed_at > LINE_SECONDS:
            self.printed_at = time.monotonic()
            where = f"Training: epoch {epoch + step / steps:.1f} of {module.data.epochs}"
            print(where, *map(summary, latest), sep=", ", file=sys.stderr, flush=True)

    def on_train_end(self, trainer: Trainer, *_: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.close()

    on_exception = on_train_end  # type: ignore[assignment]


def loggers_in(folder: Path) -> list[Logger]:
    """For metrics.csv and TensorBoard's events, in FOLDER/version_N."""
    table = CSVLogger(folder, name="", flush_logs_every_n_steps=1)
    return [table, TensorBoardLogger(folder, "", table.version, default_hp_metric=False)]


class LogHistory(Callback):
    """Hands each round to the Trainer's loggers. `self.log` would omit those before a resume."""

    logged = 0

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        for record in module.progress.history[self.logged :]:
            names = ("epoch", "train_loss", "validation_loss")
            metrics = {name: record[name] for name in names if record[name] is not None}
            for logger in trainer.loggers:
                logger.log_metrics(metrics, record["updates"])
        self.logged = len(module.progress.history)

    on_train_end = on_train_epoch_start
