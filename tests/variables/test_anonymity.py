"""A coding keeps no one person's value, and still tells an unusual number from a usual one."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sominfer as si
from sominfer.variables.schema import Schema

pytestmark = pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning")
DRAWS = {
    "normal": lambda random, rows: random.normal(27, 4, rows),
    "skewed": lambda random, rows: random.lognormal(2, 1, rows),
    "zeros": lambda random, rows: random.exponential(9, rows) * (random.random(rows) < 0.7),
    "fraction": lambda random, rows: random.beta(2, 2, rows),
}


def column(cells, people=None, **declared):
    table = pd.DataFrame({"v": cells})
    return Schema.fit(table, [{"name": "v", **declared}], people=people).variables[0]


def numbers_in(saved):
    if isinstance(saved, dict):
        saved = list(saved.values())
    if isinstance(saved, list):
        return [number for part in saved for number in numbers_in(part)]
    return [saved] if isinstance(saved, float) else []


@given(st.sampled_from(list(DRAWS)), st.integers(9, 80), st.sampled_from([None, "median"]))
def test_no_saved_number_is_one_persons_value_or_a_simple_fraction_of_it(draw, rows, binarize):
    values = DRAWS[draw](np.random.default_rng(rows), rows)
    saved = numbers_in(column(values, binarize=binarize).model_dump(mode="json"))
    own = values[values != 0]
    for divisor in (1, 2, 100):
        assert not np.isclose(np.array(saved)[:, None], own / divisor, rtol=1e-9, atol=0).any()


def test_the_range_does_not_reach_for_one_person_however_many_rows_they_have():
    ages = np.r_[np.arange(50, 80), [103] * 5]
    people = np.r_[np.arange(30), [30] * 5].astype(object)
    low, high = column(ages, people).seen
    assert 40 <= low < 50 and 79 < high <= 90


@pytest.mark.parametrize("draw", DRAWS)
def test_new_people_fall_outside_the_range_about_as_seldom_as_outside_the_extremes(draw):
    random, outside = np.random.default_rng(0), []
    for _ in range(20):
        low, high = column(DRAWS[draw](random, 100), kind="continuous").seen
        new = DRAWS[draw](random, 500)
        outside.append(np.mean((new < low) | (new > high)))
    assert np.mean(outside) < 1.5 * 2 / 101


def test_a_median_cut_divides_the_training_rows_as_the_median_does():
    values = np.random.default_rng(0).normal(size=31)
    codes = column(values, binarize="median").codes(pd.Series(values), "")
    assert codes.tolist() == (values > np.median(values)).tolist()


def test_a_covariate_that_one_person_has_keeps_one_digit_of_it():
    table = pd.DataFrame({"a": np.arange(20.0), "dose": [37.25, *[None] * 19]})
    saved = Schema.fit(table, ["a"], ["dose"]).covariates[0]
    assert saved.center == 40 and "37" not in saved.model_dump_json()


@pytest.mark.parametrize(
    ("cells", "declared", "levels"),
    [
        (["north", "south"] * 9 + ["Quux", "Zed", "Zed"], {}, ("north", "south", "(other)")),
        (["north"] * 9 + ["Quux"], {}, ("north", "(other)")),
        ([1, 2] * 9 + [917], {"kind": "categorical"}, (1, 2, "(other)")),
        (["no"] * 9 + ["yes"], {}, ("no", "yes")),
        ([1] * 9 + [2], {}, (1, 2)),
        (["north"] * 9 + ["Quux"], {"levels": ["north", "Quux"]}, ("north", "Quux")),
    ],
)
def test_a_name_that_under_three_people_have_is_pooled_unless_declared(cells, declared, levels):
    assert column(cells, **declared).levels == levels


def test_one_persons_many_nights_do_not_make_a_level_common():
    people = np.r_[np.arange(6), [6] * 4].astype(object)
    assert column(["north"] * 6 + ["Quux"] * 4, people).levels == ("north", "(other)")


def test_a_question_may_name_a_pooled_level_and_is_told_so():
    table = pd.DataFrame({"a": np.arange(21.0), "site": ["north", "south"] * 10 + ["Quux"]})
    model = si.fit(table, ["a"], ["site"], training={"epochs": 2}, progress=False)
    with pytest.warns(si.SominferWarning, match=r'"Quux" in "site" counts as "\(other\)"'):
        answer = model.infer(pd.DataFrame({"site": ["Quux"]}))
    assert answer["a"].equals(model.infer(pd.DataFrame({"site": ["(other)"]}))["a"])
