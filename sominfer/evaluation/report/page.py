"""The report as one HTML page, with no script and nothing to fetch."""

from collections.abc import Iterable, Mapping
from html import escape
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sominfer.errors import listing
from sominfer.evaluation.baselines import DESCRIPTIONS
from sominfer.evaluation.report import wording
from sominfer.evaluation.report.panels import MOST_PANELS
from sominfer.evaluation.scoring import confounds, metrics, verdicts

Record = dict[str, Any]

MOST_REACH = 1.0


def render(report: wording.Report, svgs: Mapping[str, str]) -> str:
    pages = environment()
    pages.globals |= {"report": report, "tables": report["tables"], "words": wording}
    pages.globals |= {"figures": {name: inline(svg) for name, svg in svgs.items()}}
    return pages.get_template("report.html.jinja").render(
        descriptions=DESCRIPTIONS,
        confounds=confounds,
        most_panels=MOST_PANELS,
        metrics_of=metrics.METRICS_OF,
    )


def environment() -> Environment:
    pages = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"number": _number, "by": _by, "values": _values, "grouped": _grouped}
    pages.filters |= {"listing": listing, "flat": _flat, "count": "{:,}".format}
    pages.filters["as_gain"] = lambda row: row | {"value": row["reliance"], "undefined": ""}
    pages.globals |= {"verdicts": verdicts, "axis": _axis, "most_reach": MOST_REACH}
    return pages


def inline(svg: str) -> str:
    """One of matplotlib's files, in which it has escaped any text, for use inside a page."""
    return svg[svg.index("<svg") :]


def framed(page: str, title: str) -> str:
    """For a notebook: in a frame, so that the page's styles and its own leave each other alone."""
    style = "width: 100%; height: 640px; border: 0; background: #fff"
    return f'<iframe title="{title}" sandbox style="{style}" srcdoc="{escape(page)}"></iframe>'


def _number(value: float | None, metric: str, signed: bool = False) -> str:
    return wording.number(value, metric, signed).replace("-", "−")


def _by(records: Iterable[Record], *keys: str) -> dict[tuple[Any, ...], Record]:
    return {tuple(record[key] for key in keys): record for record in records}


def _values(records: Iterable[Record], key: str) -> list[Any]:
    """The distinct values, in order. Jinja's own `unique` and `groupby` ignore case."""
    return list(dict.fromkeys(record[key] for record in records))


def _grouped(records: Iterable[Record], key: str) -> dict[Any, list[Record]]:
    groups: dict[Any, list[Record]] = {}
    for record in records:
        groups.setdefault(record[key], []).append(record)
    return groups


def _flat(settings: Mapping[str, Any], prefix: str = "") -> list[tuple[str, str]]:
    """Nested settings as dotted keys, without those that are unset."""
    pairs = []
    for key, value in settings.items():
        if isinstance(value, Mapping):
            pairs += _flat(value, f"{prefix}{key}.")
        elif value is not None and value not in ([], ()):
            text = f"{value:.4g}" if isinstance(value, float) else str(value).replace("'", "")
            pairs.append((prefix + key, text))
    return pairs


def _axis(gains: Iterable[Record]) -> Any:
    """A function from a gain to its place, in percent, on an axis that holds them all and zero."""
    ends = [gain[end] for gain in gains if gain["value"] is not None for end in ("low", "high")]
    low, high = max(min([*ends, -0.02]), -MOST_REACH), min(max([*ends, 0.02]), MOST_REACH)
    return lambda value: round(100 * (min(max(value, low), high) - low) / (high - low), 1)
