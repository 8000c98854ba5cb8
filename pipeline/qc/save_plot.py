"""The picture that `sominfer infer --plot` saves."""

from collections.abc import Mapping
from pathlib import Path

from numpy.typing import ArrayLike

from sominfer.errors import SominferError, choices
from sominfer.featurize.night import Night
from sominfer.featurize.recipe import Recipe
from sominfer.pipeline.qc.night_plot import draw_night

SUFFIXES = (".png", ".svg", ".pdf")


def plot_night(
    night: Night,
    recipe: Recipe,
    attention: Mapping[str, ArrayLike] | None,
    path: Path,
    title: str = "",
) -> None:
    """The night, its masks and each modality's weights, (seconds,), in the suffix's format."""
    if path.suffix.lower() not in SUFFIXES:
        raise SominferError(f"{path}: not a picture's name. {choices(path.suffix, SUFFIXES)}")
    path.parent.mkdir(parents=True, exist_ok=True)
    draw_night(night, recipe, attention, title).savefig(path)
