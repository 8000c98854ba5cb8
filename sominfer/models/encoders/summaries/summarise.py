"""A night's features: its summaries, its epochs and its median beats."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import permutations, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sominfer.featurize.night import Night
from sominfer.featurize.scoring import EPOCH_S
from sominfer.models.bin.spec import SignalInput
from sominfer.models.encoders.summaries import statistics as stats
from sominfer.models.encoders.summaries.series import (
    NEPERS_PER_DB,
    Floats,
    as_float32,
    gain_of,
    in_blocks,
    mean_of,
    quantiles_of,
    series_names,
    series_of,
    spectrum_rows,
)
from sominfer.models.encoders.summaries.shapes import (
    BEAT_SAMPLES,
    FILTERS,
    PAIR_RESPONSES,
    RESPONSES,
    pair_responses,
    shape_responses,
)
from sominfer.models.encoders.summaries.states import LEAST_EPOCHS, find_states

HYPNOGRAM = "stages"


class NightFeatures(NamedTuple):
    """All that the summary encoder reads of a night. NaN means "not known".

    summaries: (columns,), block after block.
    epochs: (epochs, channels): each series' mean and deviation in 30 s, then the stages.
    beats: (leads, BEAT_SAMPLES), the median beat in mV.
    intervals: (leads, INTERVALS), the statistics of the beats' timing.
    present: (sources,), whether each signal, and last the hypnogram, has anything usable.
    """

    summaries: Floats
    epochs: NDArray[np.float16]
    beats: Floats
    intervals: Floats
    present: NDArray[np.bool_]


class Block(NamedTuple):
    """Summaries of one family, in a table of `rows` by `columns`.

    needs: the sources without which it is not known.
    part: the stage or state that it is about, "stages" or "states" for their order, else "".
    least_s: it is not known for a shorter night.
    """

    family: str
    needs: tuple[str, ...]
    rows: Sequence[str]
    columns: Sequence[str]
    compute: Callable[["_Night"], NDArray[np.floating]]
    part: str = ""
    least_s: int = 0

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.columns)


class Column(NamedTuple):
    """What one summary is: a `Block`'s fields, with one of its rows and one of its columns."""

    family: str
    needs: tuple[str, ...]
    part: str
    row: str
    column: str


class Summariser:
    """Describes nights that have any of these signals. Scored events are never read."""

    def __init__(self, inputs: Mapping[str, SignalInput]) -> None:
        self.inputs = dict(inputs)
        self.sources = [*inputs, HYPNOGRAM]
        self.names = {name: series_names(one) for name, one in inputs.items()}
        self.leads = [name for name, one in inputs.items() if one.has_beats]
        self.eeg = next((name for name, one in inputs.items() if one.is_eeg), None)
        groups = defaultdict(list)
        for block in (*self._whole_night(), *self._by_stage(), *self._between_signals()):
            groups[self._group(block)].append(block)
        self.blocks = [block for group in groups.values() for block in group]
        self.group_sizes = tuple(sum(block.size for block in group) for group in groups.values())
        self.width = sum(self.group_sizes)
        counts = {name: 2 * len(own) for name, own in self.names.items()}
        counts[HYPNOGRAM] = len(stats.STAGES)
        self.channels = [(name, row) for name, count in counts.items() for row in range(count)]

    @property
    def columns(self) -> list[Column]:
        return [
            Column(block.family, block.needs, block.part, *cell)
            for block in self.blocks
            for cell in product(block.rows, block.columns)
        ]

    def __call__(self, night: Night | None) -> NightFeatures:
        parts = _Night(night or Night(0, {}, {}), self)
        present = {*parts.series, *([HYPNOGRAM] if (parts.stages >= 0).any() else [])}
        summaries, start = np.full(self.width, np.nan, np.float32), 0
        for block in self.blocks:
            if present.issuperset(block.needs) and parts.night.seconds >= block.least_s:
                summaries[start : start + block.size] = block.compute(parts).ravel()
            start += block.size
        beats = np.array([parts.beat(name) for name in self.leads], np.float32)
        intervals = np.array([parts.intervals(name) for name in self.leads], np.float32)
        return NightFeatures(
            summaries,
            self._epochs(parts),
            beats.reshape(-1, BEAT_SAMPLES),
            intervals.reshape(-1, len(stats.INTERVALS)),
            np.array([source in present for source in self.sources]),
        )

    def _group(self, block: Block) -> Hashable:
        """Blocks of one group are regressed on together, and so must be absent together."""
        if block.family == "response":
            return frozenset(self.inputs[name].channel or name for name in block.needs)
        return block.needs, bool(block.part), block.family == "beat"

    def _epochs(self, night: "_Night") -> NDArray[np.float16]:
        stages = night.stages[::EPOCH_S]
        epochs = np.full((len(self.channels), len(stages)), np.nan, np.float32)
        for name, series in night.series.items():
            blocks = in_blocks(series, EPOCH_S)
            mean = mean_of(blocks, stats.LEAST_SECONDS)
            deviation = np.sqrt(mean_of((blocks - mean[..., None]) ** 2))
            start = self.channels.index((name, 0))
            epochs[start : start + 2 * len(series)] = np.r_[mean, deviation]
        is_stage = np.equal.outer(stats.STAGES, stages)
        epochs[-len(stats.STAGES) :] = np.where(stages >= 0, is_stage, np.nan)
        return epochs.T.clip(-6e4, 6e4).astype(np.float16, order="C")

    def _whole_night(self) -> Iterator[Block]:
        for name, rows in self.names.items():
            for family, columns, function, least_s in (
                ("distribution", stats.DISTRIBUTION, stats.distribution, 0),
                ("thirds", ("first", "second", "last"), stats.thirds, 3 * EPOCH_S),
                ("rhythm", stats.RHYTHM, stats.rhythm, stats.STRETCH_S // 2),
            ):
                compute = partial(_of_series, function, name)
                yield Block(family, (name,), rows, columns, compute, least_s=least_s)
            if (one := self.inputs[name]).view == "spectrogram":
                bins = [f"{one.frequencies_hz[run.start]:g} Hz" for run in spectrum_rows(one)]
                spectrum = partial(_Night.spectrum, name=name)
                yield Block("spectrum", (name,), [*bins, "all"], ("mean",), spectrum)
        for name in self.leads:
            samples = [f"sample {at}" for at in range(BEAT_SAMPLES)]
            yield Block("beat", (name,), samples, ("median",), partial(_Night.beat, name=name))
            yield Block("beat", (name,), FILTERS, RESPONSES, partial(_of_beat, name))
            timing = partial(_Night.intervals, name=name)
            yield Block("intervals", (name,), ("intervals",), stats.INTERVALS, timing)
        for pair in product(self.leads[:1], self.leads[1:]):
            yield Block("beat", pair, FILTERS, PAIR_RESPONSES, partial(_of_beats, *pair))

    def _by_stage(self) -> Iterator[Block]:
        for source in filter(None, (HYPNOGRAM, self.eeg)):
            states = source != HYPNOGRAM
            least_s = LEAST_EPOCHS * EPOCH_S if states else 0
            parts = [f"state {stage + 1}" if states else stage.name for stage in stats.STAGES]
            for family, columns, function in (
                ("architecture", stats.ARCHITECTURE, stats.architecture),
                ("transitions", parts, stats.transitions),
            ):
                compute = partial(_of_stages, function, states)
                yield Block(
                    family,
                    (source,),
                    parts,
                    columns,
                    compute,
                    "states" if states else "stages",
                    least_s,
                )
            for (name, rows), stage in product(self.names.items(), stats.STAGES):
                within = partial(_within, name, stage, states)
                needs = tuple(dict.fromkeys((name, source)))
                yield Block(
                    "distribution", needs, rows, stats.DISTRIBUTION, within, parts[stage], least_s
                )

    def _between_signals(self) -> Iterator[Block]:
        """Spectrograms only follow: with their many bands, they would lead to too many pairs."""
        lags = [f"after {lag_s} s" for lag_s in stats.LAGS_S]
        for first, second in permutations(self.inputs, 2):
            if leaders := _leaders(self.inputs[first]):
                rows = [
                    f"{b} on {a}" for a in self.names[first][:leaders] for b in self.names[second]
                ]
                respond = partial(_responses, first, leaders, second)
                yield Block("response", (second, first), rows, lags, respond, least_s=stats.SWING_S)


def _leaders(input: SignalInput) -> int:
    return 0 if input.view == "spectrogram" else input.shape.rows


class _Night:
    """What several blocks need of one night, each computed once."""

    def __init__(self, night: Night, summariser: Summariser) -> None:
        self.night, self.eeg = night, summariser.eeg
        self.series: dict[str, Floats] = {}
        self._spectra: dict[str, Floats] = {}
        self._intervals: dict[str, Floats] = {}
        for name, input in summariser.inputs.items():
            if name not in night.signals or not (usable := night.masks[name]).any():
                continue
            values = as_float32(night.signals[name])
            self.series[name] = series_of(values, usable, input)
            if input.view == "spectrogram":
                mean = values @ (usable[0] * np.float32(NEPERS_PER_DB / usable.sum()))
                # An amplifier's gain moves one summary, the last of the spectrum, and no other.
                gain = gain_of(mean, input)
                self.series[name] -= gain
                runs = [mean[run].mean() - gain for run in spectrum_rows(input)]
                self._spectra[name] = np.array([*runs, gain])
        stages = night.scoring.stages
        self.stages = np.full(night.seconds, -1, np.int8) if stages is None else stages

    @cached_property
    def states(self) -> stats.Stages:
        return find_states(self.series[str(self.eeg)])

    @cached_property
    def swings(self) -> dict[str, Floats]:
        return {name: stats.swings(series) for name, series in self.series.items()}

    def spectrum(self, name: str) -> Floats:
        return self._spectra[name]

    def beat(self, name: str) -> Floats:
        if name not in self.series or name not in self.night.beats:
            return np.full(BEAT_SAMPLES, np.nan, np.float32)
        return quantiles_of(self.night.beats[name].shapes.T.astype(np.float32), (0.5,))[0]

    def intervals(self, name: str) -> Floats:
        if name not in self._intervals:
            beats = self.night.beats.get(name)
            self._intervals[name] = stats.intervals(beats.times_s if beats else np.empty(0))
        return self._intervals[name]


def _of_series(function: Callable[[Floats], Floats], name: str, night: _Night) -> Floats:
    return function(night.series[name])


def _of_beat(name: str, night: _Night) -> Floats:
    return shape_responses(night.beat(name))


def _of_beats(first: str, second: str, night: _Night) -> Floats:
    return pair_responses(night.beat(first), night.beat(second))


def _of_stages(function: Callable[[stats.Stages], Floats], states: bool, night: _Night) -> Floats:
    return function(night.states if states else night.stages)


def _within(name: str, stage: int, states: bool, night: _Night) -> Floats:
    inside = (night.states if states else night.stages) == stage
    return stats.distribution(night.series[name].compress(inside, axis=1))


def _responses(first: str, leaders: int, second: str, night: _Night) -> Floats:
    return stats.responses(night.swings[first][:leaders], night.swings[second])
