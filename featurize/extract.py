"""Features and masks of chosen channels, computed block by block in bounded memory."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sominfer.errors import SominferError
from sominfer.featurize.builders import BUILDERS, Builder, LeadBuilder, Source, Trace
from sominfer.featurize.forms import Form
from sominfer.featurize.masks import bridge_gaps
from sominfer.featurize.recording import Mix, Recording, sample_at
from sominfer.featurize.resampling import LEAD_HZ, Resampler
from sominfer.native import reuse_freed_memory

BLOCK_SAMPLES = 2**18
LEAST_STAGED_HZ = 50


def extract(
    recording: Recording, wanted: Mapping[str, tuple[Mix, Form]], waveforms: Collection[str] = ()
) -> dict[str, Trace]:
    """Each named trace, from one pass over the recording. Some come with their `waveforms`."""
    sources: dict[object, Source] = {}
    fed: dict[Source, list[Builder[Any]]] = defaultdict(list)
    builders = {}
    for name, (mix, form) in wanted.items():
        builder = BUILDERS[type(form)]
        key = builder.source_type, mix.indices, mix.weights, mix.offset
        source = sources.setdefault(key, builder.source_type(recording, mix))
        builders[name] = builder(source, form)
        fed[source].append(builders[name])
        if name in waveforms:
            builders[name].watch_waveform()
    _feed(recording, fed)
    traces = {name: one.finish() for name, one in builders.items()}
    for name in waveforms:
        traces[name] = replace(traces[name], waveform=builders[name].waveform(traces[name]))
    return traces


def whole_lead(recording: Recording, mix: Mix) -> NDArray[np.float32]:
    """A lead in µV at 100 Hz, for staging."""
    source = Source(recording, mix)
    if source.rate_hz < LEAST_STAGED_HZ:
        raise SominferError(
            f"Its lead is sampled at {source.rate_hz:g} Hz, and {LEAST_STAGED_HZ} is needed."
        )
    builder = LeadBuilder(source, Form())
    _feed(recording, {source: [builder]})
    return builder.lead()


def excerpt(recording: Recording, mix: Mix, start_s: int, stop_s: int) -> NDArray[np.float32]:
    """Some seconds of a lead in µV at 100 Hz, less their first sample."""
    parts = recording.read(mix.indices, start_s, stop_s)
    resampler = Resampler(float(recording.channels[mix.indices[0]].rate_hz), LEAD_HZ)
    resampler.add(bridge_gaps(np.array(mix.weights) @ np.array(parts)))
    return resampler.finish(LEAD_HZ * (stop_s - start_s))


def _feed(recording: Recording, fed: Mapping[Source, Sequence[Builder[Any]]]) -> None:
    reuse_freed_memory()
    indices = sorted({index for source in fed for index in source.mix.indices})
    margin_s = max(builder.margin_s for builders in fed.values() for builder in builders)
    fastest_hz = max(recording.channels[index].rate_hz for index in indices)
    block_s = min(1024, max(1, int(BLOCK_SAMPLES * 2 / margin_s / fastest_hz)))
    for start_s in range(0, recording.seconds, block_s):
        stop_s = min(start_s + block_s, recording.seconds)
        from_s = max(0, start_s - margin_s)
        raw = dict(zip(indices, recording.read(indices, from_s, stop_s + margin_s), strict=True))
        at = slice(start_s, stop_s)
        for source, builders in fed.items():
            origin = sample_at(from_s, source.exact_hz)
            edges = sample_at(np.arange(start_s, stop_s + 1), source.exact_hz) - origin
            signal = source.take(raw, edges, at)
            for builder in builders:
                builder.transform(signal, origin, edges, at)
