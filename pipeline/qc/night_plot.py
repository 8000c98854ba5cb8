"""A picture of one night's features, with what is masked and what the encoder weighed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import ArrayLike, NDArray

from sominfer.featurize.forms import Form, Spectrogram
from sominfer.featurize.night import Night
from sominfer.featurize.recipe import Recipe

_COLUMNS = 1200  # about one to a pixel, so that a long night costs no more to draw
_MASKED = "#d1495b"
_TRACE = "#27496d"


def draw_night(
    night: Night,
    recipe: Recipe,
    attention: Mapping[str, ArrayLike] | None = None,
    title: str = "",
) -> Figure:
    """Every signal on one time axis. `attention` is (seconds,) for each signal."""
    panels = [
        (kind, row)
        for kind in recipe.only(night.signals).kinds
        for row in range(1 if isinstance(kind.form, Spectrogram) else kind.shape.rows)
    ]
    heights = [_height(kind.form) for kind, _ in panels] + [0.8] * bool(attention)
    figure = Figure(figsize=(11, 1.0 + sum(heights)), dpi=100, layout="constrained")
    grid = figure.subplots(len(heights), 1, sharex=True, squeeze=False, height_ratios=heights)
    axes = list(grid[:, 0])
    unit, unit_s = ("hours", 3600) if night.seconds > 7200 else ("minutes", 60)
    end = night.seconds / unit_s
    for ax, (kind, row) in zip(axes, panels, strict=False):
        values, mask = night.signals[kind.name], night.masks[kind.name][row]
        label = kind.title if len(kind.traces) == 1 else kind.traces[row]
        if isinstance(kind.form, Spectrogram):
            _spectrogram(ax, values, mask, kind.form, end)
            label += "\n(Hz)"
        elif kind.form.view == "waveform":
            _waveform(ax, values[row], mask, end)
        else:
            _level(ax, values[row], mask, end)
            label += f"\n({kind.unit})"
        ax.set_ylabel(label, rotation=0, ha="right", va="center", parse_math=False)
    if attention:
        _weights(axes[-1], attention, night.seconds, end)
    axes[-1].set(xlim=(0, end), xlabel=f"{unit} from the start")
    axes[0].set_title(title, loc="left", parse_math=False)
    key = [Patch(color=_MASKED, alpha=0.6, label="masked or absent")]
    axes[0].legend(handles=key, loc="lower right", bbox_to_anchor=(1, 0.98), frameon=False)
    return figure


def _height(form: Form) -> float:
    return 0.75 + min(form.bins, 64) / 85 if isinstance(form, Spectrogram) else 0.55


def _starts(length: int) -> NDArray[np.intp]:
    """Where each drawn column starts."""
    columns = min(length, _COLUMNS)
    return np.arange(columns) * length // columns


def _means(values: NDArray[Any]) -> NDArray[np.floating]:
    starts = _starts(values.shape[-1])
    sums = np.add.reduceat(values.astype(np.float32), starts, axis=-1)
    return sums / np.diff(starts, append=values.shape[-1])


def _shade(ax: Axes, mask: NDArray[np.bool_], end: float) -> None:
    """A column's tint is as strong as its masked fraction, and never too faint to see."""
    fraction = _means(~mask)
    tint = np.zeros((1, len(fraction), 4))
    tint[..., :3] = [int(_MASKED[i : i + 2], 16) / 255 for i in (1, 3, 5)]
    tint[..., 3] = np.where(fraction > 0, 0.25 + 0.35 * fraction, 0)
    low, high = ax.get_ylim()
    ax.imshow(tint, extent=(0, end, low, high), aspect="auto", interpolation="nearest", zorder=3)


def _spectrogram(
    ax: Axes, power_db: NDArray[np.float16], mask: NDArray[np.bool_], band: Spectrogram, end: float
) -> None:
    fraction = _means(mask)
    image = _means(np.where(mask, power_db, 0)) / np.where(fraction > 0, fraction, np.nan)
    low, high = np.nanpercentile(image, (2, 99.5)) if mask.any() else (0, 1)
    extent = (0, end, band.low_hz - band.step_hz / 2, band.high_hz + band.step_hz / 2)
    drawn = ax.imshow(image, extent=extent, origin="lower", aspect="auto", vmin=low, vmax=high)
    ax.figure.colorbar(drawn, cax=ax.inset_axes((1.008, 0, 0.012, 1)), label="dB")
    _shade(ax, mask, end)


def _envelope(
    ax: Axes, values: NDArray[np.float16], mask: NDArray[np.bool_], end: float
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Draw each column's range of usable values, and return its ends."""
    usable = np.repeat(mask, len(values) // len(mask))
    shown = np.where(usable, values.astype(np.float32), np.nan)
    starts = _starts(len(shown))
    low, high = np.fmin.reduceat(shown, starts), np.fmax.reduceat(shown, starts)
    ax.fill_between(starts * end / len(shown), low, high, color=_TRACE, linewidth=0.6)
    return low, high


def _waveform(ax: Axes, values: NDArray[np.float16], mask: NDArray[np.bool_], end: float) -> None:
    low, high = _envelope(ax, values, mask, end)
    reach = 1.3 * float(np.nanpercentile(np.fmax(high, -low), 98)) if mask.any() else 0
    ax.set(ylim=(-(reach or 1), reach or 1), yticks=[])
    _shade(ax, mask, end)


def _level(ax: Axes, values: NDArray[np.float16], mask: NDArray[np.bool_], end: float) -> None:
    _envelope(ax, values, mask, end)
    ax.locator_params(axis="y", nbins=2)
    _shade(ax, mask, end)


def _weights(ax: Axes, attention: Mapping[str, ArrayLike], seconds: int, end: float) -> None:
    for name, given in attention.items():
        weights = np.asarray(given, dtype=np.float32).ravel()[:seconds]
        relative = _means(weights) / (weights.mean() or 1)
        edges = np.append(_starts(len(weights)), len(weights)) * end / seconds
        ax.stairs(relative, edges, baseline=None, label=name)
    ax.set_ylabel("weight\n(1 = even)")
    ax.set_ylim(0, max(2, ax.get_ylim()[1]))
    ax.legend(
        loc="upper left", bbox_to_anchor=(1, 1.1), frameon=False, fontsize="small", handlelength=1
    )
