"""Whether a source of information helps, judged from paired intervals and nothing else."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sominfer.evaluation.ablations import without
from sominfer.evaluation.baselines.measures import ALONE, WITH_OTHERS
from sominfer.evaluation.scoring.resampling import Draws, Estimate
from sominfer.evaluation.scoring.results import Results

FEWEST_PEOPLE_TO_JUDGE = 10

ADDS, HARMS, NOT_SHOWN = "adds", "harms", "no gain shown"
UNCONFIRMED, TOO_FEW, NOT_JUDGED = "not confirmed", "too few people", "not judged"
BETTER, WORSE, NO_DIFFERENCE = "better", "worse", "no difference shown"


@dataclass(frozen=True)
class Gain:
    """What the model gains over a baseline that lacks one source.

    variable: None for the mean over all of them.
    error_removed: the fall in error, as a fraction of the error when nothing is known.
    """

    source: str
    against: str
    variable: str | None
    error_removed: Estimate
    verdict: str


def judge(
    results: Results, context: str, two_sources: bool, modalities: Sequence[str] = ()
) -> list[Gain]:
    """The context's gain, the other variables' gain, and each modality's.

    Resampling people says nothing of the luck in training, by which a baseline can lose for reasons
    that have nothing to do with the source that it lacks. So the context, or the other variables,
    "add" only if the model also does worse with another person's, and a modality only where the
    signals as a whole add.

    two_sources: the model has other facts beside its context.
    """

    def against(baselines: dict[str, str]) -> list[Gain]:
        return _gains(results, {source: ("model", other) for source, other in baselines.items()})

    if not context:
        return against({"others": "nothing"}) if len(results.schema.names) > 1 else []
    control = against({context: "swapped"})
    whole = _confirmed(against({context: "others" if two_sources else "nothing"}), control)
    parts = against({name: without(name) for name in modalities})
    others = _confirmed(against({"others": context}), against({"others": "swapped_others"}))
    return [*whole, *control, *others, *_confirmed(parts, whole)]


def against_measures(results: Results, two_sources: bool) -> list[Gain]:
    """The model's lead over the standard measures, when both are given the same other facts."""
    pairs = {
        "signals": ("signals", ALONE),
        "model": ("model", WITH_OTHERS if two_sources else ALONE),
    }
    words = {ADDS: BETTER, HARMS: WORSE, NOT_SHOWN: NO_DIFFERENCE}
    leads = _gains(results, pairs)
    return [replace(lead, verdict=words.get(lead.verdict, lead.verdict)) for lead in leads]


def _gains(results: Results, pairs: dict[str, tuple[str, str]]) -> list[Gain]:
    """For each source, a method's gain over a baseline. All the intervals hold at once."""
    falls = [
        (source, baseline, name, fall)
        for source, (method, baseline) in pairs.items()
        if {method, baseline} <= results.methods
        for name, fall in _falls(results, method, baseline).items()
    ]
    found = []
    for source, baseline, name, fall in falls:
        estimate = fall.simultaneous(len(falls))
        found.append(Gain(source, baseline, name, estimate, _verdict(estimate, fall.people)))
    return found


def _falls(results: Results, method: str, baseline: str) -> dict[str | None, Draws]:
    falls: dict[str | None, Draws] = {}
    for name in results.schema.names:
        fall = results.error(baseline, name) - results.error(method, name)
        falls[name] = fall.over(results.error("nothing", name))
    if len(falls) > 1:
        falls[None] = Draws.mean(list(falls.values()))
    return falls


def _verdict(estimate: Estimate, people: int) -> str:
    if people < FEWEST_PEOPLE_TO_JUDGE:
        return TOO_FEW
    if estimate.low is None or estimate.high is None:
        return NOT_JUDGED
    if estimate.low > 0:
        return ADDS
    return HARMS if estimate.high < 0 else NOT_SHOWN


def _confirmed(claims: list[Gain], checks: list[Gain]) -> list[Gain]:
    """The claims, less each "adds" that the check on the same variable does not share."""
    passed = {gain.variable for gain in checks if gain.verdict == ADDS}
    return [
        replace(gain, verdict=UNCONFIRMED)
        if gain.verdict == ADDS and gain.variable not in passed
        else gain
        for gain in claims
    ]
