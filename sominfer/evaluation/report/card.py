"""The model card: what a colleague must know before they use a model."""

import re
import warnings
from collections.abc import Sequence

from sominfer.errors import SominferWarning
from sominfer.evaluation.ablations import Constant
from sominfer.evaluation.report.wording import METRICS, number
from sominfer.evaluation.scoring.metrics import METRICS_OF, Prediction, lead_metric, measure
from sominfer.evaluation.scoring.resampling import Resampler
from sominfer.evaluation.scoring.results import prediction
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.prediction.model import Model
from sominfer.training.experiment import Plan
from sominfer.variables.columns import Column

RESAMPLES = 1000
MOST_TEST_ROWS = 5000
# Rows times the square of the variables: each is a question, and each question passes through all.
MOST_WORK = 250_000
MOST_LISTED = 256
# The underscore inside a word is left, because Markdown reads it as text.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#!@:]|(?<![^\W_])_|_(?![^\W_])")


def model_card(model: Model, test: Dataset | None) -> str:
    """Markdown for `model`, with its results on the held-out rows `test`."""
    parts = [
        "# Model card",
        "This sominfer model infers any of its variables from whichever others are known"
        + (", and from a recording." if model.modalities else "."),
        "**It is for research, and not for diagnosis or any decision about a patient.** People, "
        "devices or montages unlike those in training may get wrong answers that look sure.",
    ]
    if model.record.simulated:
        parts.append("**It was trained on simulated data, and says nothing about real people.**")
    parts += [*_inputs(model), *_training(model), "## Held-out results"]
    if test is None:
        parts.append(
            "Nobody was held out, so its accuracy is not known. Measure it on other people with "
            "`sominfer evaluate MODEL TABLE --out DIR`."
        )
    else:
        parts += _results(model, test)
    return "\n\n".join(parts) + "\n"


def _text(value: object) -> str:
    """A user's text, which must not become markup."""
    return _MARKUP.sub(lambda mark: "\\" + mark[0], " ".join(str(value).split()))


def _table(head: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def _coding(column: Column) -> list[str]:
    signs = {"positive": " above zero", "nonnegative": ", zero or more"}
    coding = f"a number{signs.get(column.kind, '')}"
    seen = "" if column.seen is None else "{:.6g} to {:.6g}".format(*column.seen)
    if survival := column.survival:
        by = ", ".join(f"{horizon:g}" for horizon in survival.horizons)
        coding = f"time in {_text(survival.time)}, event in {_text(survival.event)}; risks by {by}"
        seen = f"{survival.events:.0%} had the event; followed until {survival.knots[-1]:.6g}"
    elif column.threshold is not None:
        coding = f"a number: high if above {column.threshold:.6g}, else low"
    elif column.discrete:
        coding = ", ".join(map(_text, column.levels))
    if column.discrete:
        pairs = zip(column.levels, column.shares, strict=True)
        shares = ", ".join(f"{_text(level)} {fraction:.0%}" for level, fraction in pairs)
        seen = f"{seen}; {shares}" if seen else shares
    return [_text(column.name), column.kind, coding, seen]


def _inputs(model: Model) -> list[str]:
    schema, head = model.schema, ["kind", "coding", "in training"]
    parts = ["## Inputs", _table(["variable", *head], [_coding(c) for c in schema.variables])]
    if schema.covariates:
        more = len(schema.covariates) - MOST_LISTED
        parts += [
            "Covariates should always be given, and are never inferred.",
            _table(["covariate", *head], [_coding(c) for c in schema.covariates[:MOST_LISTED]]),
            *[f"{more:,} more are in model.json."] * (more > 0),
        ]
    if model.modalities:
        rows = []
        for kind in model.recipe.kinds:
            traces = [
                trace for trace in kind.traces if trace in model.traces and trace != kind.name
            ]
            rows.append([_text(kind.title), ", ".join([*traces, kind.form.summary()])])
        parts += [
            _table(["signal", "features"], rows),
            _window(model),
            "model.json has the whole feature recipe, and the channel labels that are looked for.",
        ]
    return parts


def _window(model: Model) -> str:
    if model.window != "sleep":
        return "It reads the whole recording."
    scored, automatic = (model.record.stages.get(by, 0) for by in ("scorer", "automatic"))
    return (
        "It reads from lights-off to lights-on, or else from the first sleep to the last, where "
        f"those are known. Of the training nights, {scored:,} have a scorer's stages and "
        f"{automatic:,} automatic ones."
    )


def _training(model: Model) -> list[str]:
    facts, shape = model.record, model.architecture
    splits = [[name, len(facts.people[name]), count] for name, count in facts.rows.items()]
    encoder = f", with the {_text(shape.encoder)} encoder" if model.modalities else ""
    return [
        "## Training data",
        _table(["split", "simulated people" if facts.simulated else "people", "rows"], splits),
        f"{'CBIN' if facts.plan['cbin'] else 'BIN'} of {shape.factor.upper()} factors{encoder}. "
        f"Seed {facts.plan['seed']}; the weights are those of epoch {facts.kept_epoch}.",
        f"Data hashes: {', '.join(f'{part} `{text}`' for part, text in facts.hashes.items())}.",
        f"Versions: {', '.join(f'{name} {text}' for name, text in facts.versions.items())}.",
    ]


def _results(model: Model, test: Dataset) -> list[str]:
    most = min(MOST_TEST_ROWS, max(MOST_WORK // len(model.schema.variables) ** 2, 20))
    step = -(-len(test) // most)
    test = test.take(range(0, len(test), step))
    draws = Resampler(test.people, RESAMPLES, Plan.model_validate(model.record.plan).seed)

    def cell(metric: str, answers: Prediction) -> str:
        found = measure(metric, answers, draws).estimate()
        if found.undefined:
            return f"undefined: {found.undefined}"
        value, low, high = (number(v, metric) for v in (found.value, found.low, found.high))
        return f"{value} ({low} to {high})"

    lines: dict[tuple[str, ...], list[list[str]]] = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SominferWarning)  # `evaluate` says these, in context
        rows = model.prepare(test)
        constant = Constant(model.schema, None).answer(rows, model.schema.names)
        for column, truth in zip(model.schema.variables, rows.codes.T, strict=True):
            metrics = METRICS_OF[lead_metric(column)]
            own = prediction(column, model.answer(rows, [column.name])[column.name], truth)
            blind = cell(metrics[0], prediction(column, constant[column.name], truth))
            cells = [_text(column.name), *(cell(metric, own) for metric in metrics), blind]
            lines.setdefault(metrics, []).append(cells)
    people = f"{len(set(test.people)):,} {'simulated ' * model.record.simulated}people"
    sample = f" (one in {step} of the held-out rows)" if step > 1 else ""
    return [
        f"On {people} that it never saw{sample}, each variable was inferred from everything else. "
        "Brackets hold 95% bootstrap intervals over people.",
        *(
            _table(
                ["variable", *(METRICS[m] for m in own), f"{METRICS[own[0]]} from nothing"], body
            )
            for own, body in lines.items()
        ),
        "`sominfer evaluate MODEL --out DIR` shows what each source of information adds.",
    ]
