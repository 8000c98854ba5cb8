"""The flags of a night's signals: each way in which its measures are empty or may be wrong."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from sominfer.featurize.builders import Trace
from sominfer.featurize.detectors import reasons
from sominfer.featurize.detectors.faults import lead_faults
from sominfer.featurize.flags import Flag
from sominfer.featurize.forms import Level, Spectrogram, Waveform
from sominfer.featurize.masks import in_runs
from sominfer.featurize.recipe import Recipe
from sominfer.featurize.recording import Recording
from sominfer.featurize.signals import Role, SignalKind
from sominfer.pipeline.recordings.channels import Pick

LIVE_FRACTION = 0.5
LEAST_PART = 0.15  # of a split night, both with and without treatment
LEAST_RUN_S = 60

_FLOW = Role("cpap_flow", "C-Flow, CPAP Flow, PAP Flow, xPAP Flow, Flow CPAP, V-Flow")
_PRESSURE = Role(
    "cpap_pressure",
    "CPAP, CPAP Pressure, CPAP Press, C-Press, C-Pres, PAP Pressure, PAP Press, PAP Pres, "
    "xPAP CPAP, Mask Pressure, IPAP, EPAP",
)
CPAP = Recipe(
    (
        SignalKind("cpap_flow", "CPAP flow", Waveform(rate_hz=1), (_FLOW,), prefixes="resp"),
        SignalKind("cpap_pressure", "CPAP pressure", Level(low=3), (_PRESSURE,), "cmH2O"),
    )
)
"""Signals that are never stored. Each is usable only while the machine treats the sleeper."""


def is_split_night(traces: Mapping[str, Trace], cpap: Trace) -> bool:
    recorded = np.any([trace.usable for trace in traces.values()], axis=0)
    # An input that nothing is plugged into may flicker, where a treatment lasts.
    treated = in_runs(cpap.usable, LEAST_RUN_S)
    untreated = in_runs(recorded & ~cpap.usable, LEAST_RUN_S)
    return bool(min(treated.mean(), untreated.mean()) >= LEAST_PART)


def role_flags(
    recording: Recording, recipe: Recipe, picks: Mapping[str, Pick], traces: Mapping[str, Trace]
) -> Iterator[Flag]:
    """`picks` are by role, and `traces` by trace."""
    beats_s = _beats_s(traces)
    for role, pick in picks.items():
        kinds = {name: kind for name, kind in recipe.traces.items() if recipe.role_of(name) == role}
        first, kind = next(iter(kinds.items()))
        found = list(pick.faults)
        if any(pick.rate_hz < one.form.full_hz for one in kinds.values()):
            found.append(reasons.TOO_SLOW)
        if traces[first].usable.mean() < LIVE_FRACTION:
            found.append(reasons.MOSTLY_MASKED)
        if traces[first].beyond_range_s and kind.unit not in ("", "%"):
            found.append(reasons.BEYOND_RANGE)
        if isinstance(kind.form, Spectrogram):
            found += lead_faults(recording, role, pick, traces[first], kind.form, beats_s)
        for name in filter(traces.__contains__, kinds):
            found += traces[name].faults
        yield from (Flag(role, reason) for reason in found)


def _beats_s(traces: Mapping[str, Trace]) -> NDArray[np.float64] | None:
    for trace in traces.values():
        if trace.beats and trace.usable.mean() >= LIVE_FRACTION:
            return trace.beats.times_s
    return None
