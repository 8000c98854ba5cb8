"""Infer any unknown facts about a person from a night's recording and the facts that are known.

The names in ``__all__`` are the public interface. Submodules are internal and may change.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Loaded on first use, so that `sominfer --help` imports no torch, mne or dask.
_HOMES = {
    "Dataset": "sominfer.pipeline.cohort.dataset",
    "Predictor": "sominfer.prediction.predictor",
    "SominferError": "sominfer.errors",
    "SominferWarning": "sominfer.errors",
    "TGGMClassifier": "sominfer.tggm.estimators",
    "TGGMRegressor": "sominfer.tggm.estimators",
    "fit": "sominfer.training.fit",
    "ingest": "sominfer.pipeline.ingest.update",
    "load": "sominfer.prediction.predictor",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'sominfer' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
