"""A store's quality table, and the recordings in it that deserve a look."""

from collections import Counter, defaultdict

import numpy as np
import pandas as pd

from sominfer.errors import duration, listing
from sominfer.pipeline.cohort.match_rows import copies
from sominfer.pipeline.recordings.channels import ROLES
from sominfer.pipeline.store.read import Entry, FeatureStore

POOR_SHARE = 0.8
RARE_SHARE = 0.1
# An outlier is both this many robust deviations from the median and this many times off, so that
# a very uniform cohort does not flag trifles.
DEVIATIONS = 4.0
LENGTH_FACTOR = 1.5
SWING_FACTOR = 3.0
LEAST_TO_COMPARE = 5


def quality_table(store: FeatureStore) -> pd.DataFrame:
    """A row for each recording, stored or set aside."""
    flags = flags_of(store.entries)
    rows = []
    for name, entry in store.entries.items():
        row: dict[str, object] = {
            "id": name,
            "status": "flagged" if name in flags else "ok",
            "seconds": entry.seconds,
        }
        for role in entry.labels:
            masked = entry.masked_s.get(role, {})
            row |= {
                f"{role}_channel": entry.labels[role],
                f"{role}_rate_hz": entry.rates_hz[role],
                f"{role}_usable": entry.usable[role],
                f"{role}_masked": "; ".join(f"{cause} {s} s" for cause, s in masked.items()),
            }
            if role in ("eeg", "ecg"):
                row[f"{role}_swing_uv"] = entry.swing[role]
        rows.append(
            row | {"flags": "; ".join(flags.get(name, [])), "notes": " ".join(entry.warnings)}
        )
    rows += [{"id": n, "status": "set aside", "notes": why} for n, why in store.set_aside.items()]
    table = pd.DataFrame(rows).astype({"seconds": "Int64"}).assign(simulated=store.simulated)
    first = ["id", "status", "flags", "seconds"]
    by_role = [column for role in ROLES for column in table if column.startswith(f"{role}_")]
    return table[[*first, *by_role, "notes", "simulated"]]


def flags_of(entries: dict[str, Entry]) -> dict[str, list[str]]:
    """Why each odd recording is odd. Those with the most reasons come first."""
    flags = defaultdict(list)
    for names in copies({name: entry.signal_hash for name, entry in entries.items()}):
        for name in names:
            others = [other for other in names[:5] if other != name]
            flags[name].append(f"same recording as {listing(others, 3)}")
    lengths = {name: float(entry.seconds) for name, entry in entries.items()}
    for name, usual in _outliers(lengths, LENGTH_FACTOR).items():
        flags[name].append(f"lasts {duration(lengths[name])}, against a usual {duration(usual)}")
    for role in ROLES:
        for name, reason in _of_role(entries, role):
            flags[name].append(reason)
    return dict(sorted(flags.items(), key=lambda item: (-len(item[1]), item[0])))


def _of_role(entries: dict[str, Entry], role: str) -> list[tuple[str, str]]:
    having = {name: entry for name, entry in entries.items() if role in entry.labels}
    leads = Counter(_lead(entry.labels[role]) for entry in having.values())
    found = []
    if 2 * len(having) > len(entries):
        found += [(name, f"no {role}") for name in entries if name not in having]
    for name, entry in having.items():
        if entry.usable[role] < POOR_SHARE:
            masked = entry.masked_s.get(role, {})
            cause = f", mostly {max(masked, key=masked.__getitem__)}" if masked else ""
            found.append((name, f"{role} is {1 - entry.usable[role]:.0%} masked{cause}"))
        if leads[_lead(entry.labels[role])] < RARE_SHARE * max(leads.values()):
            found.append((name, f'{role} is from "{entry.labels[role]}", which few others use'))
    if role in ("eeg", "ecg"):  # breathing is rescaled night by night
        swings = {
            name: entry.swing[role] for name, entry in having.items() if entry.swing[role] > 0
        }
        for name, usual in _outliers(swings, SWING_FACTOR).items():
            reason = f"{role} swings {swings[name]:,.4g} µV, against a usual {usual:,.4g}"
            found.append((name, reason))
    return found


def _lead(label: str) -> str:
    return "".join(label.casefold().split())


def _outliers(values: dict[str, float], factor: float) -> dict[str, float]:
    """The names whose positive value is far out on a log scale, each with the median."""
    if len(values) < LEAST_TO_COMPARE:
        return {}
    logs = np.log(list(values.values()))
    distance = np.abs(logs - np.median(logs))
    # The upper quartile, not the median, so that a protocol with two lengths flags neither.
    spread = np.quantile(distance, 0.75) / 1.15
    usual = float(np.exp(np.median(logs)))
    odd = distance > max(DEVIATIONS * spread, np.log(factor))
    return {name: usual for name, is_odd in zip(values, odd, strict=True) if is_odd}
