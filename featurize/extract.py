"""Features and masks of chosen channels, computed block by block in bounded memory."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sominfer.featurize.builders import BUILDERS, Builder, LeadBuilder, Mix, Trace
from sominfer.featurize.forms import Form
from sominfer.featurize.recording import Recording
from sominfer.memory import reuse_freed_memory

BLOCK_SAMPLES = 2**18


def extract(recording: Recording, wanted: Mapping[str, tuple[Mix, Form]]) -> dict[str, Trace]:
    """Each named trace, from one pass over the recording."""
    builders = {
        name: BUILDERS[type(form)](recording, mix, form) for name, (mix, form) in wanted.items()
    }
    _feed(recording, builders.values())
    return {name: builder.finish() for name, builder in builders.items()}


def whole_lead(recording: Recording, mix: Mix) -> NDArray[np.float32]:
    """A lead in µV at 100 Hz."""
    builder = LeadBuilder(recording, mix, Form())
    _feed(recording, [builder])
    return builder.lead()


def _feed(recording: Recording, builders: Collection[Builder[Any]]) -> None:
    reuse_freed_memory()
    indices = sorted({index for builder in builders for index in builder.mix.indices})
    margin_s = max(builder.margin_s for builder in builders)
    fastest_hz = max(recording.channels[index].rate_hz for index in indices)
    block_s = min(1024, max(1, int(BLOCK_SAMPLES * 2 / margin_s / fastest_hz)))
    for start_s in range(0, recording.seconds, block_s):
        stop_s = min(start_s + block_s, recording.seconds)
        from_s = max(0, start_s - margin_s)
        raw = dict(zip(indices, recording.read(indices, from_s, stop_s + margin_s), strict=True))
        for builder in builders:
            builder.add(raw, from_s, start_s, stop_s)
