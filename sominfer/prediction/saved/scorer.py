"""The scorer in an encoder's folder: a block of model.json, and some of the weights."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sominfer.errors import SominferError
from sominfer.featurize.recipe import Recipe
from sominfer.pipeline.recordings.channels import Channels
from sominfer.prediction.saved.data_source import is_trusted
from sominfer.prediction.saved.manifest import MANIFEST, PRETRAINING, SCORER, refuse_without_scorer
from sominfer.prediction.saved.saving import read_model
from sominfer.prediction.saved.untrusted import Allowance, refuse_own_code
from sominfer.waveforms.agreement import Agreement
from sominfer.waveforms.scorer import Scorer, ScorerSpec

PREFIX = f"{SCORER}."


class TrainedScorer(NamedTuple):
    """leads: those of the training stores. held_out: whom the agreement is of, as "4 people"."""

    scorer: Scorer
    leads: Channels
    settings: dict[str, Any]
    agreement: Agreement
    held_out: str

    def block(self) -> dict[str, Any]:
        return {
            "spec": self.scorer.spec.model_dump(mode="json"),
            "leads": self.leads.model_dump(mode="json"),
            "settings": self.settings,
            "held_out": self.held_out,
        }

    def weights(self) -> dict[str, Tensor]:
        return self.scorer.network.state_dict(prefix=PREFIX)


class SavedScorer(NamedTuple):
    """met: the hashes of the recordings that it was given."""

    scorer: Scorer
    recipe: Recipe
    leads: Channels
    met: list[str]
    simulated: bool


def load_scorer(folder: Path, trust: bool = False) -> SavedScorer:
    refuse_without_scorer(folder)
    saved, weights, _ = read_model(folder)
    own = {
        name.removeprefix(PREFIX): one for name, one in weights.items() if name.startswith(PREFIX)
    }
    try:
        spec = ScorerSpec.model_validate(saved[SCORER]["spec"])
        if spec.module and not (trust or is_trusted(folder)):
            refuse_own_code(folder, spec.module)
        with torch.random.fork_rng(devices=[]), Allowance(sum(w.numel() for w in own.values())):
            scorer = Scorer.build(spec)
        scorer.network.load_state_dict(own)
        return SavedScorer(
            scorer,
            Recipe.from_saved(saved["recipe"], saved["signals"], folder / MANIFEST),
            Channels.model_validate(saved[SCORER]["leads"]),
            saved[PRETRAINING]["recordings"],
            saved[PRETRAINING]["simulated"],
        )
    except SominferError:
        raise
    except (LookupError, TypeError, ValueError, RuntimeError) as error:
        raise SominferError(
            f"{folder / MANIFEST}: does not describe these weights ({error}). "
            "Restore the file as it was saved."
        ) from error
