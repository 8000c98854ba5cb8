"""The picture that `sominfer infer --plot` saves."""

from collections.abc import Mapping
from pathlib import Path

from numpy.typing import ArrayLike

from sominfer.featurize.night import Night
from sominfer.featurize.recipe import Recipe
from sominfer.files import check_file, replacing
from sominfer.pipeline.qc.night_plot import draw_night


def plot_night(
    night: Night,
    recipe: Recipe,
    attention: Mapping[str, ArrayLike] | None,
    path: Path,
    title: str = "",
) -> None:
    """The night, its masks and each modality's weights, (seconds,), in the suffix's format."""
    check_file(path, picture=True)
    with replacing(path) as draft:
        draw_night(night, recipe, attention, title).savefig(draft)
