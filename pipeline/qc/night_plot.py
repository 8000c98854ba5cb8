"""A picture of one night's features, with what is masked and what the encoder weighed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import ArrayLike, NDArray

from sominfer.featurize.night import BREATHING_ROWS, Night
from sominfer.featurize.recipe import Recipe, Spectrogram

_COLUMNS = 1200  # about one to a pixel, so that a long night costs no more to draw
_MASKED = "#d1495b"
_TRACE = "#27496d"
_WEIGHT_COLOURS = {"eeg": "#0072b2", "ecg": "#e69f00", "breathing": "#009e73"}


def draw_night(
    night: Night,
    recipe: Recipe,
    attention: Mapping[str, ArrayLike] | None = None,
    title: str = "",
) -> Figure:
    """Spectrograms and breathing on one time axis. `attention` is (seconds,) for each modality."""
    spectra = [name for name in ("eeg", "ecg") if name in night.signals]
    traces = BREATHING_ROWS if "breathing" in night.signals else ()
    heights = [1.5 if name == "eeg" else 1.0 for name in spectra]
    heights += [0.55] * len(traces) + [0.8] * bool(attention)
    figure = Figure(figsize=(11, 1.0 + sum(heights)), dpi=100, layout="constrained")
    grid = figure.subplots(len(heights), 1, sharex=True, squeeze=False, height_ratios=heights)
    axes = list(grid[:, 0])
    unit, unit_s = ("hours", 3600) if night.seconds > 7200 else ("minutes", 60)
    end = night.seconds / unit_s
    for ax, name in zip(axes, spectra, strict=False):
        _spectrogram(ax, night.signals[name], night.masks[name][0], getattr(recipe, name), end)
        ax.set_ylabel(f"{name.upper()} (Hz)")
    for row, (ax, role) in enumerate(zip(axes[len(spectra) :], traces, strict=False)):
        _trace(ax, night.signals["breathing"][row], night.masks["breathing"][row], end)
        ax.set_ylabel(role, rotation=0, ha="right", va="center")
    if attention:
        _weights(axes[-1], attention, night.seconds, end)
    axes[-1].set(xlim=(0, end), xlabel=f"{unit} from the start")
    axes[0].set_title(title, loc="left", parse_math=False)
    key = [Patch(color=_MASKED, alpha=0.6, label="masked or absent")]
    axes[0].legend(handles=key, loc="lower right", bbox_to_anchor=(1, 0.98), frameon=False)
    return figure


def _starts(length: int) -> NDArray[np.intp]:
    """Where each drawn column starts."""
    columns = min(length, _COLUMNS)
    return np.arange(columns) * length // columns


def _means(values: NDArray[Any]) -> NDArray[np.floating]:
    starts = _starts(values.shape[-1])
    sums = np.add.reduceat(values.astype(np.float32), starts, axis=-1)
    return sums / np.diff(starts, append=values.shape[-1])


def _shade(ax: Axes, mask: NDArray[np.bool_], end: float) -> None:
    """A column's tint is as strong as its masked share, and never too faint to see."""
    share = _means(~mask)
    tint = np.zeros((1, len(share), 4))
    tint[..., :3] = [int(_MASKED[i : i + 2], 16) / 255 for i in (1, 3, 5)]
    tint[..., 3] = np.where(share > 0, 0.25 + 0.35 * share, 0)
    low, high = ax.get_ylim()
    ax.imshow(tint, extent=(0, end, low, high), aspect="auto", interpolation="nearest", zorder=3)


def _spectrogram(
    ax: Axes, power_db: NDArray[np.float16], mask: NDArray[np.bool_], band: Spectrogram, end: float
) -> None:
    share = _means(mask)
    image = _means(np.where(mask, power_db, 0)) / np.where(share > 0, share, np.nan)
    low, high = np.nanpercentile(image, (2, 99.5)) if mask.any() else (0, 1)
    extent = (0, end, band.low_hz - band.step_hz / 2, band.high_hz + band.step_hz / 2)
    drawn = ax.imshow(image, extent=extent, origin="lower", aspect="auto", vmin=low, vmax=high)
    ax.figure.colorbar(drawn, cax=ax.inset_axes((1.008, 0, 0.012, 1)), label="dB")
    _shade(ax, mask, end)


def _trace(ax: Axes, values: NDArray[np.float16], mask: NDArray[np.bool_], end: float) -> None:
    usable = np.repeat(mask, len(values) // len(mask))
    shown = np.where(usable, values.astype(np.float32), np.nan)
    starts = _starts(len(shown))
    low, high = np.fmin.reduceat(shown, starts), np.fmax.reduceat(shown, starts)
    ax.fill_between(starts * end / len(shown), low, high, color=_TRACE, linewidth=0.6)
    reach = 1.3 * float(np.nanpercentile(np.fmax(high, -low), 98)) if mask.any() else 0
    ax.set(ylim=(-(reach or 1), reach or 1), yticks=[])
    _shade(ax, mask, end)


def _weights(ax: Axes, attention: Mapping[str, ArrayLike], seconds: int, end: float) -> None:
    for name, given in attention.items():
        weights = np.asarray(given, dtype=np.float32).ravel()[:seconds]
        relative = _means(weights) / (weights.mean() or 1)
        edges = np.append(_starts(len(weights)), len(weights)) * end / seconds
        ax.stairs(relative, edges, baseline=None, label=name, color=_WEIGHT_COLOURS.get(name))
    ax.set_ylabel("weight\n(1 = even)")
    ax.set_ylim(0, max(2, ax.get_ylim()[1]))
    ax.legend(
        loc="upper left", bbox_to_anchor=(1, 1.1), frameon=False, fontsize="small", handlelength=1
    )
