"""What a run shows while it trains: a bar on a terminal, lines in a job's log, and log files."""

from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import CSVLogger, Logger, TensorBoardLogger

from sominfer.progress import Progress


def summary(record: dict[str, Any]) -> str:
    text = f"{record['phase'].upper()} loss {record['train_loss']:.3f}"
    if record["validation_loss"] is not None:
        text += f", validation {record['validation_loss']:.3f}"
    return text


class Display(Callback):
    """Shows nothing for a run that is over in a few seconds."""

    progress: Progress | None = None

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        epoch, step, steps = module.data.place
        done, quiet = epoch + step / steps, not trainer.is_global_zero
        self.progress = Progress("Training", module.data.epochs, "epochs", done, quiet)

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        epoch, step, steps = module.data.place
        assert self.progress
        latest = module.progress.history[-1:]
        self.progress.reach(epoch + step / steps, "".join(map(summary, latest)))

    def on_train_end(self, trainer: Trainer, *_: Any) -> None:
        if self.progress:
            self.progress.close()

    on_exception = on_train_end  # type: ignore[assignment]


def loggers_in(folder: Path) -> list[Logger]:
    """For metrics.csv and TensorBoard's events, in FOLDER/version_N."""
    table = CSVLogger(folder, name="", flush_logs_every_n_steps=1)
    return [table, TensorBoardLogger(folder, "", table.version, default_hp_metric=False)]


class LogHistory(Callback):
    """Hands each round to the Trainer's loggers. `self.log` would omit those before a resume."""

    logged = 0

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self.on_train_epoch_start(trainer, module)

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        for record in module.progress.history[self.logged :]:
            names = ("epoch", "train_loss", "validation_loss")
            metrics = {name: record[name] for name in names if record[name] is not None}
            for logger in trainer.loggers:
                logger.log_metrics(metrics, record["updates"])
        self.logged = len(module.progress.history)
