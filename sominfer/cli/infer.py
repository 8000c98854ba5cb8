"""`sominfer infer`: ask a model about a table, a folder, or one new night."""

import argparse
import json
import math
import sys
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sominfer.cli.flags import add_accelerator, add_overwrite, comma_list, named_values
from sominfer.errors import SominferError, count, recorded_warnings, warn

if TYPE_CHECKING:
    from sominfer.prediction.one_night import Reply
    from sominfer.prediction.question import Question

DIGITS = 7  # all that float32 holds


def register(commands: Any) -> None:
    parser = commands.add_parser(
        "infer",
        help="infer the unknowns of one recording or a folder, or fill a table's empty cells",
        description="Infer whatever is not known, with its probability or interval.",
    )
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a folder that `sominfer train` wrote")
    add(
        "source",
        type=Path,
        nargs="?",
        metavar="SOURCE",
        help="a recording, folder, table or cohort YAML",
    )
    add(
        "--targets",
        type=comma_list,
        default=[],
        metavar="A,B",
        help="infer these even where they are known",
    )
    add("--next", metavar="TARGET", help="rank the unknowns by how much each would narrow TARGET")
    add(
        "--coverage",
        type=float,
        default=0.9,
        metavar="FRACTION",
        help="of intervals (default: 0.9)",
    )
    add(
        "--method",
        choices=("posterior", "map", "joint", "forward"),
        default="posterior",
        help="the posterior (default), or a point estimate: map is the paper's",
    )
    add("--out", type=Path, metavar="FILLED.csv", help="where to write the table (default: stdout)")
    add_overwrite(parser)
    add_accelerator(parser)
    add = parser.add_argument_group("for one person").add_argument
    pairs = {"action": "extend", "nargs": "+", "default": []}
    add("--known", metavar="NAME=VALUE", help="a known fact, such as age=63", **pairs)
    add("--annotations", type=Path, metavar="FILE", help="if not beside the recording", **pairs)
    add("--json", action="store_true", help="print JSON, for scripts")
    add("--plot", type=Path, metavar="PNG", help="draw the night, and what a target rests on")
    add = parser.add_argument_group("for one recording or a folder").add_argument
    add("--channel", metavar="ROLE=LABEL", help="a channel to use, such as eeg=C4-M1", **pairs)
    add("--stages", metavar="CODE=STAGE", help="a hypnogram's code, such as 5=rem", **pairs)
    add("--preset", metavar="NAME|YAML", help="take the channels and annotations of this cohort")
    add = parser.add_argument_group("for a table").add_argument
    add("--signals", metavar="STORE", help="the store with the rows' recordings")
    add("--id", metavar="COLUMN", help="names each row's recording (default: as in training)")
    add = parser.add_argument_group("for a folder, as in `sominfer check`").add_argument
    add("--labels", type=Path, metavar="TABLE", help="known facts (default: the folder's table)")
    add("--pattern", help="a recording's name, such as 'psg-{id}' (default: a guess)")
    add("--exclude", metavar="GLOB", action="append", default=[], help="leave files out")
    add("--join", metavar="PATTERN", action="append", default=[], help="the files of one night")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    question = _checked_question(args)

    from sominfer.prediction.one_night import person_of, reply
    from sominfer.prediction.question import Form
    from sominfer.prediction.saved.saving import load_model
    from sominfer.prediction.table import answer
    from sominfer.tables.write import write_csv

    model = load_model(args.model)
    model.use(args.accelerator)
    with recorded_warnings() as warnings:
        answered = answer(model, question)
    is_one_person = question.form in (Form.NIGHT, Form.FACTS)
    if args.out or not is_one_person:
        write_csv(answered.table.map(_text), args.out or sys.stdout)
    if is_one_person:
        result = reply(model, question, answered, warnings)
        print(json.dumps(result, indent=2) if args.json else _describe(result, args.next))
    elif model.record.simulated:
        warn("The model was trained on simulated data.")
    if args.plot:
        from sominfer.evaluation.explain.one_night import plot_night

        plot_night(model, person_of(model, answered), question.targets, args.plot)
    if question.form is not Form.FOLDER:
        return 0
    set_aside = answered.data.set_aside.sum()
    if args.out:
        print(f"{args.out}: {count(len(answered.table), 'row')}, {set_aside:,} set aside")
    return 1 if set_aside else 0


def _checked_question(args: argparse.Namespace) -> "Question":
    """All that can be told without the wait for torch."""
    from sominfer.files import check_picture, check_table
    from sominfer.prediction.question import Form, Question
    from sominfer.prediction.saved.manifest import check_question

    same_names = "method coverage next annotations preset signals id labels pattern exclude join"
    question = Question(
        args.source,
        args.targets,
        known=named_values("known", args.known),
        channels=named_values("channel", args.channel),
        stages=named_values("stages", args.stages),
        plot=args.plot,
        **{name: getattr(args, name) for name in same_names.split()},
    )
    if args.json and question.form not in (Form.NIGHT, Form.FACTS):
        raise SominferError(f"--json goes with one person, not with {question.form.value}.")
    variables = [*question.targets, *filter(None, [args.next])]
    check_question(args.model, variables, roles=question.channels, store=args.signals)
    if args.out and args.plot and args.out.resolve() == args.plot.resolve():
        raise SominferError(f"{args.out}: is both --out and --plot. Name two files.")
    if args.out:
        check_table(args.out, args.overwrite, chain([args.model], question.inputs(args.out)))
    if args.plot:
        check_picture(args.plot, args.overwrite, chain([args.model], question.inputs(args.plot)))
    return question


def _text(cell: object) -> object:
    if isinstance(cell, float):
        return None if math.isnan(cell) else f"{cell:.{DIGITS}g}"
    return cell


def _describe(result: "Reply", narrowed: str | None) -> str:
    """One person's answers, as lines to read."""
    rows = []
    for name, answer in result["answers"].items():
        notes = [f"{level} {p:.0%}" for level, p in answer.get("probabilities", {}).items()]
        notes += [f"risk by {time}: {p:.1%}" for time, p in answer.get("risks", {}).items()]
        if "coverage" in answer:
            ends = f"{_short(answer['low'])} to {_short(answer['high'])}"
            notes.append(f"{100 * answer['coverage']:g}% interval {ends}")
        note = ", ".join(notes)
        if "high_above" in answer:
            note += f" (high is above {_short(answer['high_above'])})"
        rows.append((name, "" if "risks" in answer else _short(answer["value"]), note))
    names = max(len(name) for name, _, _ in rows)
    values = max(len(value) for _, value, _ in rows)
    lines = [f"{name:<{names}}  {value:<{values}}  {note}".rstrip() for name, value, note in rows]
    if narrowed:
        lines.append(
            f"\nLearning each of these would remove this much of the variance of {narrowed}:"
        )
        ranked = [f"{name:<{names}}  {share:.0%}" for name, share in result["measure_next"].items()]
        lines += ranked or ["(nothing else is unknown)"]
    lines.append(f"\nGiven: {', '.join(result['given']) or 'nothing'}.")
    lines += [f"Flagged: {flag}." for flag in result["flags"]]
    if result["trained_on"] == "yes":
        lines.append("The model was trained on this person, which flatters its answers.")
    origin = "The model was trained on simulated data. " if result["simulated"] else ""
    return "\n".join([*lines, f"{origin}For research, not for diagnosis."])


def _short(value: object) -> str:
    return f"{float(f'{value:.4g}'):g}" if isinstance(value, float) else str(value)
