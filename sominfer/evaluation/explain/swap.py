"""A night with one part taken from another person's, stage for stage."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sominfer.evaluation.explain.parts import HYPNOGRAM, Part, band_rows, seconds_of
from sominfer.featurize.forms import Spectrogram
from sominfer.featurize.masks import Mask
from sominfer.featurize.night import Beats, Night
from sominfer.featurize.recipe import Recipe
from sominfer.featurize.scoring import EPOCH_S


class Pair:
    """A night, and another person's. Both have at least a second."""

    def __init__(self, own: Night, other: Night, recipe: Recipe) -> None:
        self.own, self.other, self.recipe = own, other, recipe
        self.twin = on_stages_of(own, other)

    def swapped(self, part: Part) -> Night:
        own = self.own
        if part.name == HYPNOGRAM:
            return own if own.scoring.stages is None else on_stages_of(self.other, own)
        if part.aspect == "band":
            return replace(own, signals=own.signals | self._with_band(part.name))
        if part.aspect != "signal":
            return mixed(own, self.twin, seconds_of(part, own))
        theirs = self.twin.only(set(self.recipe.sources[part.name]) & set(own.signals))
        kept = own.only(set(own.signals) - set(self.recipe.sources[part.name]))
        signals, masks = kept.signals | theirs.signals, kept.masks | theirs.masks
        return replace(own, signals=signals, masks=masks, beats=kept.beats | theirs.beats)

    def _with_band(self, band: str) -> dict[str, NDArray[np.float16]]:
        own, twin, found = self.own, self.twin, {}
        for name, rows in band_rows(self.recipe, band).items():
            if name not in own.signals or name not in twin.signals:
                continue
            ours, theirs = own.signals[name], twin.signals[name]
            if not (both := own.masks[name][0] & twin.masks[name][0]).any():
                continue
            gain_db = 0.0
            if isinstance(self.recipe.signals[name].form, Spectrogram):
                some = np.flatnonzero(both)[:: 1 + both.sum() // 1000]
                gain_db = float((ours[:, some].astype(np.float32) - theirs[:, some]).mean())
            found[name] = ours.copy()
            found[name][rows] = np.where(both, theirs[rows] + gain_db, ours[rows])
        return found


def on_stages_of(frame: Night, source: Night) -> Night:
    """The source's signals, laid out on the frame's length and hypnogram.

    Each stage is filled from the source's seconds of that stage, in order and over again.
    """
    taken = np.arange(frame.seconds) % source.seconds
    wanted, had = frame.scoring.stages, source.scoring.stages
    if wanted is not None and had is not None:
        for stage in np.intersect1d(wanted, had):
            taken[wanted == stage] = np.resize(
                np.flatnonzero(had == stage), (wanted == stage).sum()
            )
    signals = {
        name: values.reshape(len(values), source.seconds, -1)
        .take(taken, 1)
        .reshape(len(values), -1)
        for name, values in source.signals.items()
    }
    masks = {name: mask[:, taken] for name, mask in source.masks.items()}
    beats = {name: _beats_in(own, taken) for name, own in source.beats.items()}
    return Night(frame.seconds, signals, masks, beats, frame.scoring)


def _beats_in(beats: Beats, taken: NDArray[np.intp]) -> Beats:
    first, last = (np.searchsorted(beats.times_s, at) for at in (taken, taken + 1))
    second = np.repeat(np.arange(len(taken)), last - first)
    nth = np.arange(len(second)) - np.searchsorted(second, second)
    times_s = beats.times_s[first[second] + nth] - taken[second] + second
    return Beats(times_s, beats.shapes[taken[::EPOCH_S] // EPOCH_S])


def mixed(own: Night, twin: Night, theirs: Mask) -> Night:
    """The night with some seconds from its twin. A signal that only one has stays as it is."""
    signals, masks, beats = dict(own.signals), dict(own.masks), dict(own.beats)
    for name in signals.keys() & twin.signals.keys():
        rate = signals[name].shape[1] // own.seconds
        signals[name] = np.where(theirs.repeat(rate), twin.signals[name], signals[name])
        masks[name] = np.where(theirs, twin.masks[name], masks[name])
    for name in beats.keys() & twin.beats.keys():
        a, b = beats[name], twin.beats[name]
        in_a, in_b = (theirs[one.times_s.astype(int).clip(0, own.seconds - 1)] for one in (a, b))
        shapes = np.where(theirs[::EPOCH_S, None], b.shapes, a.shapes)
        beats[name] = Beats(np.sort(np.r_[a.times_s[~in_a], b.times_s[in_b]]), shapes)
    return replace(own, signals=signals, masks=masks, beats=beats)
