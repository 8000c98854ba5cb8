"""The hypnogram, the scored events and the sleep window, on a night's time axis."""

from collections.abc import Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from numpy.typing import NDArray

from sominfer.featurize.masks import runs
from sominfer.featurize.scoring import EVENT_KINDS, Event, EventKind, Stage
from sominfer.featurize.window import Window

TRACE = "#27496d"
_REM = "#e08a1e"
_LEVELS = {Stage.N3: "N3", Stage.N2: "N2", Stage.N1: "N1", Stage.REM: "REM", Stage.WAKE: "wake"}
_EVENT_NAMES = {"rera": "RERA"}
_WINDOWS = {"lights": "sleep window, by the lights", "sleep": "sleep window, first to last sleep"}


def draw_stages(ax: Axes, stages: NDArray[np.int8], automatic: bool, end: float) -> None:
    """Wake is at the top and N3 at the bottom. What is unscored is left blank."""
    levels = np.full(stages.size, np.nan)
    for level, stage in enumerate(_LEVELS):
        levels[stages == stage] = level
    starts = np.append(0, np.flatnonzero(np.diff(stages)) + 1)
    edges = np.append(starts, stages.size) * end / stages.size
    ax.stairs(levels[starts], edges, baseline=None, color=TRACE, linewidth=0.9)
    rem = np.array(runs(stages == Stage.REM)) * end / stages.size
    ax.hlines([list(_LEVELS).index(Stage.REM)] * rem.shape[1], *rem, color=_REM, linewidth=4)
    ax.set_yticks(range(len(_LEVELS)), _LEVELS.values(), fontsize="small")
    ax.set_ylim(-0.6, len(_LEVELS) - 0.4)
    ax.set_ylabel("automatic\nstages" if automatic else "stages")


def event_kinds(events: Sequence[Event]) -> list[EventKind]:
    found = {event.kind for event in events}
    return [kind for kind in EVENT_KINDS if kind in found]


def draw_events(ax: Axes, events: Sequence[Event], seconds: int, end: float) -> None:
    """A row for each kind, with its count."""
    names, scale = [], end / seconds
    for row, kind in enumerate(event_kinds(events)):
        spans = [(e.onset_s * scale, e.duration_s * scale) for e in events if e.kind == kind]
        # The outline keeps an event of a few seconds visible in a night.
        ax.broken_barh(spans, (row - 0.35, 0.7), color=TRACE, linewidth=0.4)
        names.append(f"{_EVENT_NAMES.get(kind, kind.replace('_', ' '))} ({len(spans):,})")
    ax.set_yticks(range(len(names)), names, fontsize="small")
    ax.set_ylim(len(names) - 0.4, -0.6)


def draw_window(axes: Sequence[Axes], window: Window, seconds: int, end: float) -> list[Artist]:
    """A line at each end of the window, in every panel. Returns what the legend should show."""
    if window.source == "recording":
        return []
    lines = [
        ax.axvline(at_s * end / seconds, color="black", linestyle="--", linewidth=1, zorder=4)
        for ax in axes
        for at_s in (window.start_s, window.stop_s)
    ]
    lines[0].set_label(_WINDOWS[window.source])
    return [lines[0]]
