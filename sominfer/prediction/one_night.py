"""One person's question: a raw recording and known facts in, a few lines or JSON out."""

import argparse
import json
import warnings
from typing import Any

import numpy as np
import pandas as pd

from sominfer.errors import SominferError, SominferWarning, choices, listing, warn
from sominfer.featurize.night import Night
from sominfer.pipeline.recordings.channels import Channels, match_channels
from sominfer.prediction import answers
from sominfer.prediction.predictor import Predictor
from sominfer.settings import validate
from sominfer.tables.names import find_column
from sominfer.variables.columns import Column


def answer_night(model: Predictor, args: argparse.Namespace) -> None:
    with warnings.catch_warnings(record=True) as caught:
        table, night = _facts(model, args.known), _night(model, args)
        table.attrs["recording"] = args.source or args.model
        seconds = np.array([night.seconds if night else 0])
        rows = model.prepare_nights(table, seconds, lambda _: night, strict=True)
        schema = model.schema
        unknown = [n for n, code in zip(schema.names, rows.codes[0], strict=True) if np.isnan(code)]
        if not (wanted := args.targets or unknown):
            raise SominferError("Every variable is known. Leave one out, or name it in --targets.")
        found = model.answer(rows, wanted, args.method, args.coverage)
        result: dict[str, Any] = {
            "simulated": bool(model.training.get("simulated")),
            "known": {name: cell for name, cell in table.iloc[0].items() if pd.notna(cell)},
            "answers": {n: _plain(schema.columns[n], a, args.coverage) for n, a in found.items()},
        }
        if args.next:
            result["measure_next"] = model.narrowing(rows, args.next).iloc[0].dropna().to_dict()
    for warning in caught:
        warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)
    result["warnings"] = [str(w.message) for w in caught if w.category is SominferWarning]
    print(json.dumps(result, indent=2) if args.json else _text(result, args.next))
    if args.plot and night:
        _plot(model, night, args)


def _pairs(flag: str, texts: list[str], valid: list[str]) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        given, equals, value = text.rpartition("=")
        if not (equals and value.strip()):
            raise SominferError(
                f'--{flag} {text}: write it as NAME=VALUE, with no space at "=". '
                f"A recording goes before --{flag}."
            )
        if (name := find_column(valid, given)) is None:
            raise SominferError(f'--{flag}: "{given}" is not a name here. {choices(given, valid)}')
        if pairs.setdefault(name, value) != value:
            raise SominferError(f'--{flag}: "{name}" is given twice. Keep one.')
    return pairs


def _facts(model: Predictor, known: list[str]) -> pd.DataFrame:
    """One row, with the training table's missing-value codes and replacements applied."""
    names, how = list(model.schema.columns), model.training["reading"]
    saved_as, facts = {new: old for old, new in how["rename"].items()}, {}
    for name, value in _pairs("known", known, names).items():
        codes, new = (
            rules.get(find_column(rules, saved_as.get(name, name)), {})
            for rules in (how["missing"], how["replace"])
        )
        if value not in (*codes, *how["missing"].get("*", ())):
            facts[name] = new.get(value, value)
    table = pd.DataFrame([facts], columns=names, dtype=object)
    table.attrs["source"] = "--known"
    return table


def _night(model: Predictor, args: argparse.Namespace) -> Night | None:
    if args.source is None or model.recipe is None:
        if args.source:
            raise SominferError(
                f"{args.model} was trained without signals, so it cannot use {args.source}. "
                f"Give a table, or only --known for any of {listing(model.schema.columns)}."
            )
        if args.plot or args.channel:
            raise SominferError("--plot and --channel need a recording. Name one after the model.")
        return None

    from sominfer.pipeline.recordings.formats import open_recording
    from sominfer.pipeline.recordings.read_night import read_night

    leads = (model.channels or Channels()).model_dump()
    leads |= (named := _pairs("channel", args.channel, list(leads)))
    used: dict[str, Any] = {role: own if role in model.roles else [] for role, own in leads.items()}
    channels = validate(Channels, used, "--channel")
    header = open_recording(args.source).channels
    match = match_channels(header, channels, model.recipe)
    if match.missing:
        message = (
            f"{args.source}: {' '.join(match.missing.values())} The file has: "
            f"{listing((channel.label for channel in header), 30)}. "
            f"If one of them is right, add --channel {next(iter(match.missing))}=LABEL."
        )
        if named.keys() & match.missing.keys() or not match.candidates:
            raise SominferError(message)
        warn(message)
    night, doubts = read_night(args.source, model.recipe, channels)
    for doubt in doubts:
        warn(doubt)
    return night


def _plain(column: Column, answer: answers.Answer, coverage: float) -> dict[str, Any]:
    cells = answers.tabulate(column, answer, np.array([np.nan]))
    parts = {name.removeprefix(f"{column.name}_"): cell.tolist()[0] for name, cell in cells.items()}
    plain = {"value": parts.pop(column.name)}
    if answer.probabilities is not None:
        plain["probabilities"] = {str(level): parts.pop(f"p_{level}") for level in column.levels}
    if answer.low is not None:
        plain["coverage"] = coverage
    if column.threshold is not None:
        plain["high_above"] = column.threshold
    return plain | parts


def _text(result: dict[str, Any], target: str | None) -> str:
    rows = []
    for name, answer in result["answers"].items():
        notes = [f"{level} {p:.0%}" for level, p in answer.get("probabilities", {}).items()]
        if "coverage" in answer:
            ends = " to ".join(_number(answer[end]) for end in ("low", "high"))
            notes.append(f"{100 * answer['coverage']:g}% interval {ends}")
        cut = f" (high is above {_number(answer['high_above'])})" if "high_above" in answer else ""
        rows.append((name, _number(answer["value"]), ", ".join(notes) + cut))
    names, values = (max(len(row[i]) for row in rows) for i in (0, 1))
    lines = [f"{name:<{names}}  {value:<{values}}  {note}".rstrip() for name, value, note in rows]
    if target:
        lines += ["", f"Learning each of these would remove this much of the variance of {target}:"]
        ranked = [f"{name:<{names}}  {share:.0%}" for name, share in result["measure_next"].items()]
        lines += ranked or ["(nothing else is unknown)"]
    origin = "The model was trained on simulated data. " if result["simulated"] else ""
    return "\n".join([*lines, "", f"{origin}For research, not for diagnosis."])


def _number(value: object) -> str:
    return f"{float(f'{value:.4g}'):g}" if isinstance(value, float) else str(value)


def _plot(model: Predictor, night: Night, args: argparse.Namespace) -> None:
    import torch

    from sominfer.models.padding import pad
    from sominfer.pipeline.qc.save_plot import plot_night

    weights = None
    if attention := getattr(model.network.encoder, "attention", None):
        with torch.no_grad():
            found = attention(pad([night], model.shapes))
        weights = {name: found[name][0, : night.seconds].numpy() for name in night.signals}
    assert model.recipe is not None
    plot_night(night, model.recipe, weights, args.plot)
