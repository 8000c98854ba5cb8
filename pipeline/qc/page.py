"""The quality page: one HTML file that works offline, beside the table as CSV."""

import base64
import io
from collections import Counter
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
from matplotlib.figure import Figure

from sominfer.errors import SominferError, count, duration
from sominfer.files import check_file, write_file
from sominfer.pipeline.cohort.config import is_cohort_file, load_cohort
from sominfer.pipeline.qc.flags import (
    Sleep,
    flags_of,
    has_amplitude,
    judged_traces,
    quality_table,
    sleep_of,
)
from sominfer.pipeline.qc.night_plot import draw_night
from sominfer.pipeline.store.read import FeatureStore
from sominfer.tables.write import write_csv

PAGE, TABLE = "qc.html", "qc.csv"
MOST_DRAWN = 6
MOST_ASKED = 100
MOST_LISTED = 200


class RoleRow(NamedTuple):
    role: str
    recordings: int
    usable: str
    masked: str
    leads: list[tuple[str, int]]


def qc(
    store: str | PathLike[str],
    out: str | PathLike[str],
    nights: Sequence[str] = (),
    *,
    overwrite: bool = False,
) -> str:
    """Write a store's quality table and page, as qc.csv and qc.html.

    Parameters
    ----------
    store : path or URL
        A store, or a cohort YAML.
    out : path
        The folder to write in.
    nights : list of str
        The ids of the nights to draw, each as ID.png.
    overwrite : bool
        Replace existing files of those names.

    Returns
    -------
    str
        What the command prints: how many nights are flagged, and why.

    Examples
    --------
    >>> si.qc("nights.zarr", "quality").splitlines()[-1]
    'Wrote quality/qc.html, quality/qc.csv'
    """
    if isinstance(nights, str):
        nights = [nights]
    location = load_cohort(Path(store)).store if is_cohort_file(store) else store
    return _write(FeatureStore(location), Path(out), list(dict.fromkeys(nights)), overwrite)


def _write(store: FeatureStore, out: Path, asked: list[str], overwrite: bool) -> str:
    if len(asked) > MOST_ASKED:
        raise SominferError(f"--night: at most {MOST_ASKED} at a time, not {len(asked)}.")
    files = [out / PAGE, out / TABLE, *(out / f"{name}.png" for name in asked)]
    for file in files:
        check_file(file, overwrite)
    sleep = sleep_of(store)
    flags = flags_of(store, sleep)
    typical = [name for name in store.ids if name not in flags][:1]
    drawn = dict.fromkeys([*asked, *list(flags)[:MOST_DRAWN], *typical])
    prefix = "Simulated: " if store.simulated else ""
    pictures = {
        name: _png(draw_night(store.load(name), store.recipe, title=prefix + name))
        for name in drawn
    }
    stored = count(len(store.ids), "simulated recording" if store.simulated else "recording")
    notes = Counter(note for entry in store.entries.values() for note in entry.warnings)
    template = Path(__file__).with_name("qc.html.jinja").read_text("utf-8")
    pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    pages.filters["data"] = lambda png: f"data:image/png;base64,{base64.b64encode(png).decode()}"
    page = pages.from_string(template).render(
        name=Path(store.location).stem,
        store=store,
        stored=stored,
        length=duration(sum(entry.seconds for entry in store.entries.values())),
        roles=_roles(store),
        sleep=_annotations(sleep),
        spreads=[_png(figure) for figure in _spreads(store, sleep, set(flags))],
        flags=flags,
        notes=notes.most_common(20),
        pictures=pictures,
        most=MOST_LISTED,
    )
    write_csv(quality_table(store, sleep, flags), out / TABLE)
    write_file(out / PAGE, page.encode())
    for name in asked:
        write_file(out / f"{name}.png", pictures[name])
    lines = [f"  {name}: {'; '.join(reasons)}" for name, reasons in list(flags.items())[:10]]
    head = f"{stored}: {len(flags)} flagged, {len(store.set_aside)} set aside"
    return "\n".join([head, *lines, f"Wrote {', '.join(map(str, files))}"])


def _png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png")
    return content.getvalue()


def _roles(store: FeatureStore) -> list[RoleRow]:
    rows = []
    for role in judged_traces(store):
        having = [entry for entry in store.entries.values() if role in entry.labels]
        if not having:
            continue
        masked = sum((Counter(entry.masked_s.get(role, {})) for entry in having), Counter[str]())
        seconds = sum(entry.seconds for entry in having)
        leads = Counter(f"{e.labels[role]} at {e.rates_hz[role]:g} Hz" for e in having)
        usable = sum(entry.usable[role] * entry.seconds for entry in having) / seconds
        causes = ", ".join(f"{why} {duration(s)}" for why, s in masked.most_common())
        rows.append(RoleRow(role, len(having), f"{usable:.1%}", causes, leads.most_common(6)))
    return rows


def _annotations(sleep: dict[str, Sleep]) -> dict[str, int]:
    """How many recordings have each thing that any has."""
    stages = Counter(one.stages for one in sleep.values())
    windows = Counter(one.window for one in sleep.values())
    counts = {
        "A scorer's hypnogram": stages["scorer"],
        "Automatic stages, by YASA": stages["automatic"],
        "No hypnogram": stages[""],
        "Scored events": sum(one.events is not None for one in sleep.values()),
        "A sleep window by the lights": windows["lights"],
        "A sleep window from first to last sleep": windows["sleep"],
        "No sleep window": windows["recording"],
    }
    return {what: number for what, number in counts.items() if number}


def _spreads(store: FeatureStore, sleep: dict[str, Sleep], flagged: set[str]) -> list[Figure]:
    """Each recording as a dot, in the order of the ids, where a site or a batch shows as a step."""
    entries = store.entries.values()
    derived = {name for name, kind in store.recipe.traces.items() if kind.form.derived}
    measures = {
        "Length (minutes)": [entry.seconds / 60 for entry in entries],
        "Usable fraction of the worst channel (%)": [
            100 * min((e.usable[name] for name in e.usable.keys() - derived), default=np.nan)
            for e in entries
        ],
        "Sleep (minutes)": [
            np.nan if s.sleep_s is None else s.sleep_s / 60 for s in sleep.values()
        ],
    }
    for name, kind in store.recipe.traces.items():
        if has_amplitude(kind):
            amplitudes = [entry.amplitude.get(name) or np.nan for entry in entries]
            measures[f"{kind.title} amplitude (µV)"] = amplitudes
    odd = np.array([name in flagged for name in store.ids])
    figures = []
    for title, given in measures.items():
        values, order = np.array(given), np.arange(1, len(given) + 1)
        if np.isnan(values).all():
            continue
        figure = Figure(figsize=(5.2, 2.4), dpi=100)
        figure.subplots_adjust(0.12, 0.19, 0.98, 0.88)
        ax = figure.subplots()
        size = 14 if len(values) < 300 else 4
        ax.scatter(order[~odd], values[~odd], size, color="#27496d", alpha=0.6, linewidths=0)
        ax.scatter(order[odd], values[odd], 26, color="#d1495b", marker="x", linewidths=1.2)
        ax.set_title(title, loc="left", fontsize=10)
        ax.set_xlabel("recordings, by id")
        ax.locator_params(axis="x", integer=True)
        ax.spines[["top", "right"]].set_visible(False)
        if "%" in title:
            ax.set_ylim(-4, 104)
        elif np.nanmax(values) > 30 * np.nanmin(values) > 0:
            ax.set_yscale("log")
            ax.yaxis.set_major_formatter("{x:g}")
            ax.tick_params(which="minor", labelleft=False)
        else:
            ax.set_ylim(0, 1.1 * np.nanmax(values) or 1)
        figures.append(figure)
    return figures
