"""Verdicts, questions and groups, on answers whose quality is set by hand."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sominfer import Dataset
from sominfer.errors import SominferError
from sominfer.evaluation.questions import choose_questions
from sominfer.evaluation.scoring import calibration, verdicts
from sominfer.evaluation.scoring.groups import group_labels
from sominfer.evaluation.scoring.metrics import Prediction
from sominfer.evaluation.scoring.results import Results, Trial
from sominfer.variables.schema import Schema


def schema_of(count, values=(0.1, 0.5, 0.7)):
    names = [f"v{i}" for i in range(count)]
    return Schema.fit(pd.DataFrame(dict.fromkeys(names, values)), names)


def judged(noise, people=200):
    """Each method's answers are the truth plus noise of the size given."""
    rng = np.random.default_rng(0)
    truth = rng.normal(size=people)
    trial = Trial()
    for method, size in {"nothing": 2, **noise}.items():
        point = truth + size * rng.normal(size=people)
        trial.predictions[method, ("v0",), "v0"] = Prediction(truth, point, np.zeros(people, int))
    results = Results(schema_of(1), [trial], np.arange(people), 500, seed=0)
    return {g.against: g.verdict for g in verdicts.judge(results, "signals", True, ["eeg"])}


@pytest.mark.parametrize(
    ("model", "others", "swapped", "verdict"),
    [
        (0.5, 1, 1.5, "adds"),
        (1, 1, 1.5, "no gain shown"),
        (1, 0.5, 1.5, "harms"),
        (0.5, 1, 0.5, "not confirmed"),
    ],
)
def test_signals_add_only_if_they_beat_the_rival_and_a_strangers_signals(
    model, others, swapped, verdict
):
    assert judged({"model": model, "others": others, "swapped": swapped})["others"] == verdict


def test_a_modality_is_not_credited_where_the_signals_as_a_whole_add_nothing():
    found = judged({"model": 1, "others": 1, "swapped": 1, "without eeg": 2})
    assert found["without eeg"] == "not confirmed"


def test_nothing_is_judged_on_few_people():
    clear = {"model": 0.01, "others": 2, "swapped": 2}
    assert judged(clear, people=9)["others"] == "too few people"


@pytest.mark.parametrize(("power", "miscalibrated"), [(1, False), (2, True)])
def test_only_wrong_probabilities_have_an_error_beyond_chance(power, miscalibrated):
    rng = np.random.default_rng(1)
    p = rng.random(500)
    truth = (rng.random(500) < p**power).astype(float)
    answers = Prediction(truth, p.round(), np.zeros(500, int), np.column_stack([1 - p, p]))
    trials = [Trial({("model", ("v0",), "v0"): answers})] * 3  # repeats add no information
    results = Results(schema_of(1, (0, 1)), trials, np.tile(np.arange(500), 3), 200, seed=0)
    [found] = calibration.calibration_errors(results, seed=0)
    assert (found["value"] > found["by_chance"]) == miscalibrated


@given(st.integers(1, 40), st.integers(0, 100))
def test_every_step_of_the_curve_hides_every_variable(count, seed):
    schema = schema_of(count)
    steps = choose_questions(schema, (), seed).by_known
    assert {0, count - 1} <= steps.keys()
    for known, sets in steps.items():
        assert {len(hidden) for hidden in sets} == {count - known}
        assert {name for hidden in sets for name in hidden} == set(schema.names)


def test_a_misspelt_subset_gets_the_valid_names():
    with pytest.raises(SominferError, match=r"evaluation\.subsets.*Valid: v0, v1"):
        choose_questions(schema_of(2), (("v0", "w1"),), 0)


def test_groups_are_levels_or_rounded_thirds_and_lose_no_row():
    ages = [*(str(age + 0.13) for age in range(21, 39)), None, None]
    table = pd.DataFrame({"site": ["A", "a ", "B", None] * 5, "age": ages})
    found = group_labels(Dataset(table), schema_of(1), ["Site", "age"])
    assert found["Site"].value_counts().to_dict() == {"A": 10, "B": 5, "(not recorded)": 5}
    thirds = {"under 27": 6, "27 to under 32.5": 6, "32.5 or more": 6, "(not recorded)": 2}
    assert found["age"].value_counts().to_dict() == thirds


def test_groups_of_a_few_people_are_pooled_however_many_rows_they_have():
    table = pd.DataFrame(
        {"site": ["A"] * 5 + ["Quux"] * 6 + ["Zed"], "who": [*"abcde", *"f" * 6, "g"]}
    )
    found = group_labels(Dataset(table, person="who"), schema_of(1), ["site"])
    assert found["site"].value_counts().to_dict() == {"A": 5, "(groups of under 5)": 7}


def test_a_column_of_ids_is_refused_as_a_group():
    with pytest.raises(SominferError, match="would make 99 groups"):
        group_labels(
            Dataset(pd.DataFrame({"id": [f"p{i}" for i in range(99)]})), schema_of(1), ["id"]
        )
