"""A picture of one night: stages, events, features and masks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Patch
from numpy.typing import NDArray

from sominfer.featurize.detectors import waves
from sominfer.featurize.forms import Form, Heart, Oximetry, Spectrogram, Waves
from sominfer.featurize.masks import Mask, runs
from sominfer.featurize.night import Night
from sominfer.featurize.recipe import Recipe
from sominfer.featurize.scoring import EVENT_KINDS, Event, EventKind, Stage
from sominfer.featurize.signals import SignalKind
from sominfer.featurize.window import Window, sleep_window

Stored = NDArray[np.float16]

TRACE = "#27496d"
_REM = "#e08a1e"
_LEVELS = {Stage.N3: "N3", Stage.N2: "N2", Stage.N1: "N1", Stage.REM: "REM", Stage.WAKE: "wake"}
_EVENT_NAMES = {"rera": "RERA"}
_WINDOWS = {"lights": "sleep window, by the lights", "sleep": "sleep window, first to last sleep"}
_COLUMNS = 1200  # about one to a pixel, so that a long night costs no more to draw
_MASKED = "#d1495b"
_UNITS = ("hours", 3600), ("minutes", 60), ("seconds", 1)


def draw_night(
    night: Night,
    recipe: Recipe,
    title: str = "",
    below: Callable[[SubFigure], None] | None = None,
) -> Figure:
    """Every signal on one time axis. `below` draws in a strip under them."""
    scoring, panels = night.scoring, _panels(night, recipe)
    kinds = [kind for kind in EVENT_KINDS if any(event.kind == kind for event in scoring.events)]
    heights = []
    if scoring.stages is not None:
        heights.append(0.85)
    if kinds:
        heights.append(0.1 + 0.17 * len(kinds))
    heights += [_height(kind.form) for kind, _ in panels]
    inches = [1.0 + 1.15 * sum(heights)]
    if below:
        inches.append(2.6)
    figure = Figure(figsize=(11, sum(inches)), dpi=100, layout="constrained")
    strips = figure.subfigures(len(inches), squeeze=False, height_ratios=inches)[:, 0]
    if below:
        below(strips[1])
    grid = strips[0].subplots(len(heights), 1, sharex=True, squeeze=False, height_ratios=heights)
    axes = list(grid[:, 0])
    unit, unit_s = next((unit, s) for unit, s in _UNITS if night.seconds > 2 * s or s == 1)
    end, free = night.seconds / unit_s, iter(axes)
    if scoring.stages is not None:
        _stages(next(free), scoring.stages, scoring.automatic, unit_s)
    if kinds:
        _events(next(free), scoring.events, kinds, unit_s)
    for kind, row in panels:
        _signal(next(free), night, kind, row, end)
    for ax in axes:
        ax.set_ylabel(ax.get_ylabel(), rotation=0, ha="right", va="center", parse_math=False)
    window = sleep_window(scoring, night.seconds)
    # A model is given the window alone, so the picture of its night starts there.
    origin = " of the sleep window" if window.source != "recording" and not window.start_s else ""
    axes[-1].set(xlim=(0, end), xlabel=f"{unit} from the start{origin}")
    axes[0].set_title(title, loc="left", parse_math=False)
    key = _window(axes, window, unit_s)
    key.append(Patch(color=_MASKED, alpha=0.6, label="masked or absent"))
    axes[0].legend(handles=key, loc="lower right", bbox_to_anchor=(1, 0.98), frameon=False, ncols=2)
    return figure


def _panels(night: Night, recipe: Recipe) -> list[tuple[SignalKind, int]]:
    """Each row of each mask. The leads of one sort, and what is derived from them, go together."""
    kinds = recipe.only(night.signals).kinds
    sorts = [kind.prefixes or kind.name for kind in kinds]
    ordered = sorted(kinds, key=lambda kind: sorts.index(kind.prefixes or kind.name))
    return [(kind, row) for kind in ordered for row in range(len(kind.traces))]


def _height(form: Form) -> float:
    return 0.45 + min(form.bins, 64) / 85 if isinstance(form, Spectrogram) else 0.5


def _signal(ax: Axes, night: Night, kind: SignalKind, row: int, end: float) -> None:
    values, mask = night.signals[kind.name], night.masks[kind.name][row]
    label = kind.title if len(kind.traces) == 1 else kind.traces[row]
    unit = kind.form.value_unit or kind.unit
    if isinstance(kind.form, Spectrogram):
        unit = "Hz"
        _spectrogram(ax, values, mask, kind.form, end)
    elif isinstance(kind.form, Waves):
        unit = "a minute"
        _rates(ax, values, mask, end)
    elif kind.form.view == "waveform":
        unit = ""
        sizes = _envelope(ax, values[row], mask, end)
        reach = 1.3 * float(np.nanpercentile(sizes, 98)) if mask.any() else 0
        ax.set(ylim=(-(reach or 1), reach or 1), yticks=[])
    else:
        _envelope(ax, values[row], mask, end)
        ax.locator_params(axis="y", nbins=2)
        if isinstance(kind.form, Oximetry):
            ax.set_ylim(min(ax.get_ylim()[0], 85) if mask.any() else 85, 101)
            ax.axhline(90, color="grey", linewidth=0.5)
    # A whole night has an odd beat in most columns.
    _shade(ax, mask, end, faintest=0 if isinstance(kind.form, Heart) else 0.25)
    ax.set_ylabel(f"{label}\n({unit})" if unit else label)


def _starts(length: int) -> NDArray[np.intp]:
    """Where each drawn column starts."""
    columns = min(length, _COLUMNS)
    return np.arange(columns) * length // columns


def _means(values: NDArray[Any]) -> NDArray[np.floating]:
    starts = _starts(values.shape[-1])
    sums = np.add.reduceat(values.astype(np.float32), starts, axis=-1)
    return sums / np.diff(starts, append=values.shape[-1])


def _shade(ax: Axes, mask: Mask, end: float, faintest: float) -> None:
    """A column's tint is as strong as its masked fraction."""
    fraction = _means(~mask)
    tint = np.zeros((1, len(fraction), 4))
    tint[..., :3] = to_rgb(_MASKED)
    tint[..., 3] = np.where(fraction > 0, faintest + (0.6 - faintest) * fraction, 0)
    low, high = ax.get_ylim()
    ax.imshow(tint, extent=(0, end, low, high), aspect="auto", interpolation="nearest", zorder=3)


def _spectrogram(ax: Axes, power_db: Stored, mask: Mask, band: Spectrogram, end: float) -> None:
    fraction = _means(mask)
    image = _means(np.where(mask, power_db, 0)) / np.where(fraction > 0, fraction, np.nan)
    low, high = np.nanpercentile(image, (2, 99.5)) if mask.any() else (0, 1)
    extent = (0, end, band.low_hz - band.step_hz / 2, band.high_hz + band.step_hz / 2)
    ax.set_facecolor((_MASKED, 0.6))  # shows through the bins that a slow lead lacks
    drawn = ax.imshow(image, extent=extent, origin="lower", aspect="auto", vmin=low, vmax=high)
    ax.figure.colorbar(drawn, cax=ax.inset_axes((1.008, 0, 0.012, 1)), label="dB")


def _envelope(ax: Axes, values: Stored, mask: Mask, end: float) -> NDArray[np.float32]:
    """Draw each column's range of usable values, and return how far it reaches from zero."""
    usable = np.repeat(mask, len(values) // len(mask))
    shown = np.where(usable, values.astype(np.float32), np.nan)
    starts = _starts(len(shown))
    low, high = np.fmin.reduceat(shown, starts), np.fmax.reduceat(shown, starts)
    ax.fill_between(starts * end / len(shown), low, high, color=TRACE, linewidth=0.6)
    return np.fmax(high, -low)


def _rates(ax: Axes, counts: Stored, mask: Mask, end: float) -> None:
    """Counts are noisy, so each step is at least a minute, and a two-hundredth of the night."""
    steps = max(1, min(mask.size // 60, 200))
    starts = np.arange(steps) * mask.size // steps
    usable_min = np.add.reduceat(mask, starts) / 60
    edges = np.append(starts, mask.size) * end / mask.size
    for name, row in zip(waves.ROWS, counts, strict=True):
        totals = np.add.reduceat(np.where(mask, row, 0), starts, dtype=np.float64)
        rates = totals / np.where(usable_min > 0, usable_min, np.nan)
        ax.stairs(rates, edges, baseline=None, label=name.replace("_", " "), linewidth=0.9)
    ax.set_ylim(0, max(1, ax.get_ylim()[1]))
    ax.locator_params(axis="y", nbins=2)
    ax.legend(
        loc="upper left", bbox_to_anchor=(1, 1.1), frameon=False, fontsize="small", handlelength=1
    )


def _stages(ax: Axes, stages: NDArray[np.int8], automatic: bool, unit_s: int) -> None:
    """Wake is at the top and N3 at the bottom. What is unscored is left blank."""
    levels = np.full(stages.size, np.nan)
    for level, stage in enumerate(_LEVELS):
        levels[stages == stage] = level
    starts = np.append(0, np.flatnonzero(np.diff(stages)) + 1)
    edges = np.append(starts, stages.size) / unit_s
    ax.stairs(levels[starts], edges, baseline=None, color=TRACE, linewidth=0.9)
    rem = np.array(runs(stages == Stage.REM)) / unit_s
    ax.hlines([list(_LEVELS).index(Stage.REM)] * rem.shape[1], *rem, color=_REM, linewidth=4)
    ax.set_yticks(range(len(_LEVELS)), _LEVELS.values(), fontsize="small")
    ax.set_ylim(-0.6, len(_LEVELS) - 0.4)
    ax.set_ylabel("automatic\nstages" if automatic else "stages")


def _events(ax: Axes, events: Sequence[Event], kinds: list[EventKind], unit_s: int) -> None:
    """A row for each kind, with its count."""
    names = []
    for row, kind in enumerate(kinds):
        spans = [(e.onset_s / unit_s, e.duration_s / unit_s) for e in events if e.kind == kind]
        # The outline keeps an event of a few seconds visible in a night.
        ax.broken_barh(spans, (row - 0.35, 0.7), color=TRACE, linewidth=0.4)
        names.append(f"{_EVENT_NAMES.get(kind, kind.replace('_', ' '))} ({len(spans):,})")
    ax.set_yticks(range(len(names)), names, fontsize="small")
    ax.set_ylim(len(names) - 0.4, -0.6)


def _window(axes: Sequence[Axes], window: Window, unit_s: int) -> list[Artist]:
    """A line at each end of the window, in every panel. Returns what the legend should show."""
    if window.source == "recording":
        return []
    lines = [
        ax.axvline(at_s / unit_s, color="black", linestyle="--", linewidth=1, zorder=4)
        for ax in axes
        for at_s in (window.start_s, window.stop_s)
    ]
    lines[0].set_label(_WINDOWS[window.source])
    return [lines[0]]
