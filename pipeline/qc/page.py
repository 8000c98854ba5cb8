"""The quality page: one HTML file that works offline, beside the table as CSV."""

import base64
import io
from collections import Counter
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from sominfer.errors import SominferError, count, duration
from sominfer.files import check_folder, replacing_folder
from sominfer.pipeline.qc.flags import flags_of, has_amplitude, quality_table
from sominfer.pipeline.qc.folder import PAGE, TABLE, qc_folder
from sominfer.pipeline.qc.night_plot import draw_night
from sominfer.pipeline.store.read import FeatureStore
from sominfer.tables.write import write_csv

MOST_DRAWN = 6
MOST_ASKED = 100
MOST_LISTED = 200


def write_qc(location: str, out: Path, nights: Sequence[str] = ()) -> str:
    """Write qc.csv, qc.html and a PNG of each night asked for. Returns a summary."""
    store, asked = FeatureStore(location), list(dict.fromkeys(nights))
    if len(asked) > MOST_ASKED:
        raise SominferError(f"--night: at most {MOST_ASKED} at a time, not {len(asked)}.")
    check_folder(out, qc_folder(asked))
    flags = flags_of(store)
    typical = [name for name in store.ids if name not in flags][:1]
    drawn = dict.fromkeys([*asked, *list(flags)[:MOST_DRAWN], *typical])
    prefix = "Simulated: " if store.simulated else ""
    pictures = {
        name: _png(draw_night(store.load(name), store.recipe, title=prefix + name))
        for name in drawn
    }
    template = resources.files("sominfer.pipeline.qc").joinpath("qc.html.jinja").read_text("utf-8")
    pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    pages.filters["data"] = lambda png: f"data:image/png;base64,{base64.b64encode(png).decode()}"
    page = pages.from_string(template).render(
        name=Path(store.location).stem,
        store=store,
        stored=count(len(store.ids), "simulated recording" if store.simulated else "recording"),
        length=duration(sum(entry.seconds for entry in store.entries.values())),
        roles=_roles(store),
        spreads=[_png(figure) for figure in _spreads(store, set(flags))],
        flags=flags,
        notes=Counter(n for entry in store.entries.values() for n in entry.warnings).most_common(
            20
        ),
        pictures=pictures,
        most=MOST_LISTED,
    )
    with replacing_folder(out, qc_folder(asked)) as draft:
        write_csv(quality_table(store), draft / TABLE)
        (draft / PAGE).write_text(page, encoding="utf-8")
        for name in asked:
            (draft / f"{name}.png").write_bytes(pictures[name])
    lines = [f"  {name}: {'; '.join(reasons)}" for name, reasons in list(flags.items())[:10]]
    files = ", ".join(str(out / f) for f in [PAGE, TABLE, *(f"{n}.png" for n in asked)])
    kind = "simulated recording" if store.simulated else "recording"
    head = f"{count(len(store.ids), kind)}: {len(flags)} flagged, {len(store.set_aside)} set aside"
    return "\n".join([head, *lines, f"Wrote {files}"])


def _png(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png")
    return content.getvalue()


def _roles(store: FeatureStore) -> list[dict[str, Any]]:
    rows = []
    for role in store.recipe.traces:
        having = [entry for entry in store.entries.values() if role in entry.labels]
        if not having:
            continue
        masked = sum((Counter(entry.masked_s.get(role, {})) for entry in having), Counter[str]())
        seconds = sum(entry.seconds for entry in having)
        leads = Counter(f"{e.labels[role]} at {e.rates_hz[role]:g} Hz" for e in having)
        rows.append(
            {
                "role": role,
                "recordings": len(having),
                "usable": f"{sum(e.usable[role] * e.seconds for e in having) / seconds:.1%}",
                "masked": ", ".join(f"{why} {duration(s)}" for why, s in masked.most_common()),
                "leads": leads.most_common(6),
            }
        )
    return rows


def _spreads(store: FeatureStore, flagged: set[str]) -> list[Figure]:
    """Each recording as a dot, in the order of the ids, where a site or a batch shows as a step."""
    entries = store.entries.values()
    measures = {
        "Length (minutes)": [entry.seconds / 60 for entry in entries],
        "Usable fraction of the worst channel (%)": [100 * min(e.usable.values()) for e in entries],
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
        elif np.nanmax(values) > 30 * np.nanmin(values):
            ax.set_yscale("log")
            ax.yaxis.set(major_locator=LogLocator(), minor_formatter=NullFormatter())
            ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        else:
            ax.set_ylim(0, 1.1 * np.nanmax(values))
        figures.append(figure)
    return figures
