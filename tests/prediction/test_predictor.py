import json
from functools import partial

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import sominfer as si

pytestmark = pytest.mark.xdist_group("ask")


def test_every_kind_is_inferred_from_its_cells(trained):
    assert {column.name: column.kind for column in trained._model.schema.variables} == {
        "sex": "binary",
        "bmi": "continuous",
        "height": "continuous",
        "ahi": "positive",
        "snoring": "ordinal",
        "shift": "categorical",
    }


@pytest.mark.parametrize("method", ["posterior", "map", "joint"])
def test_a_cause_is_inferred_from_its_effect_in_the_users_levels(trained, strangers, method):
    found = trained.infer(strangers.iloc[:300], ["sex"], method=method)
    best = np.where(strangers.height.iloc[:300] > 170, "M", "F")
    assert (found.sex == best).mean() > 0.95


def test_probabilities_follow_bayes_rule(trained, strangers):
    found = trained.infer(strangers, ["sex", "shift"])
    exact = 1 / (1 + np.exp(-(strangers.height - 170) * 16 / 25))
    assert (found.sex_p_M - exact).abs().mean() < 0.04
    assert found.filter(like="shift_p_").sum(axis=1).to_numpy() == pytest.approx(1, abs=1e-5)
    assert found.shift_p_retired[strangers.age > 70].mean() > 0.8


@pytest.mark.parametrize("name", ["bmi", "height", "ahi"])
@pytest.mark.slow
def test_intervals_cover_as_often_as_they_say(trained, strangers, name):
    for coverage, rows in ((0.5, strangers[:600]), (0.9, strangers[600:])):
        found = trained.infer(rows, [name], coverage=coverage)
        inside = rows[name].between(found[f"{name}_low"], found[f"{name}_high"])
        assert inside.mean() == pytest.approx(coverage, abs=0.06)


@pytest.mark.parametrize("method", ["posterior", "map"])
@pytest.mark.slow
def test_each_row_has_its_own_pattern_and_known_cells_stay(trained, strangers, method):
    table = strangers.iloc[:24].set_axis(list("abcdefghijkl") * 2)
    names = trained._model.schema.names
    holes = np.random.default_rng(0).random((24, len(names))) < 0.5
    table[names] = table[names].mask(holes)
    found = trained.infer(table, method=method)
    assert found.index.equals(table.index)
    assert found[names].notna().all(axis=None)
    assert (found[names].to_numpy() == table[names].to_numpy())[~holes].all()
    alone = pd.concat([trained.infer(table.iloc[[i]], method=method) for i in range(24)])
    assert_frame_equal(alone, found, check_dtype=False, rtol=2e-3, atol=2e-3)


def test_a_targets_own_cell_is_never_read(trained, strangers):
    table = strangers.iloc[:20]
    ask = partial(trained.infer, mark_trained=False)
    expected = ask(table.drop(columns="bmi"), ["bmi"])
    assert_frame_equal(ask(table, ["bmi"]), expected)
    assert_frame_equal(ask(table.assign(bmi=30.0), ["BMI"]), expected)


def test_no_rows_give_no_answers(trained, strangers):
    found = trained.infer(strangers.iloc[:0], ["bmi"])
    assert (len(found), list(found)) == (0, list(trained.infer(strangers.iloc[:1], ["bmi"])))


def test_samples_are_joint_and_keep_what_is_known(trained, strangers):
    person = strangers.iloc[:1].assign(sex=None, height=np.nan)
    drawn = trained.sample(person, 2000)
    assert (drawn.bmi == person.bmi.item()).all()
    heights = drawn.groupby("sex").height.mean()
    assert heights.to_dict() == pytest.approx({"F": 162, "M": 178}, abs=3)
    assert_frame_equal(drawn, trained.sample(person, 2000))


def test_the_next_measurement_is_the_one_that_narrows_most(trained):
    person = pd.DataFrame({"age": [50]}, columns=["age", *trained._model.schema.names])
    shares = trained.measure_next(person, "height").iloc[0]
    assert shares.index[0] == "sex"
    assert shares["sex"] == pytest.approx(64 / (64 + 25), abs=0.08)
    assert shares.iloc[1:].max() < 0.05
    assert np.isnan(trained.measure_next(person.assign(sex="F"), "height").sex.item())


@pytest.mark.slow
def test_a_declared_graph_and_a_vector_are_kept():
    a, b, c, d = np.random.default_rng(0).normal(size=(4, 300))
    table = pd.DataFrame({"a": a, "b": b, "c1": a + b + 0.2 * c, "c2": a + 0.2 * d})
    variables = [{"name": "c", "columns": ["c1", "c2"], "parents": ["a", "b"]}, "a", "b"]
    model = si.fit(table, variables, model={"orders": 1}, progress=False)
    asked = pd.DataFrame({"a": [-1, 1], "b": np.nan, "c1": 0.0, "c2": np.nan})
    assert model.infer(asked).b.tolist() == pytest.approx([0.96, -0.96], abs=0.2)
    apart = model.infer(asked, ["b", "c"])
    assert apart.b.tolist() == pytest.approx([b.mean()] * 2, abs=0.05)
    assert apart.c2.tolist() == pytest.approx([-1, 1], abs=0.15)


@pytest.mark.parametrize(
    ("change", "targets", "message"),
    [
        ({}, ["hieght"], 'Did you mean "height"'),
        ({"sex": "X"}, ["bmi"], "Valid: F, M"),
        ({"bmi": "tall"}, ["sex"], '"tall".* in "bmi" is not a usable number'),
        ({"ahi": 0}, ["sex"], "not above zero"),
    ],
)
def test_a_bad_question_names_its_cause(trained, strangers, change, targets, message):
    with pytest.raises(si.SominferError, match=message):
        trained.infer(strangers.iloc[:3].assign(**change), targets)


def test_a_saved_model_answers_as_before(trained, trained_folder, strangers):
    table = strangers.iloc[:10].assign(bmi=np.nan, sex=None)
    assert_frame_equal(si.load(trained_folder).infer(table), trained.infer(table), check_exact=True)


def test_saving_never_overwrites_other_work(trained, tmp_path):
    (tmp_path / "README.md").write_text("notes")
    with pytest.raises(si.SominferError, match="left alone"):
        trained.save(tmp_path)
    assert (tmp_path / "README.md").read_text() == "notes"


def test_a_damaged_or_newer_model_is_refused(trained, tmp_path):
    trained.save(tmp_path)
    weights, manifest = tmp_path / "weights.safetensors", tmp_path / "model.json"
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x7f")
    with pytest.raises(si.SominferError, match="damaged"):
        si.load(tmp_path)
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"sominfer_model": 99}))
    with pytest.raises(si.SominferError, match="Upgrade sominfer"):
        si.load(tmp_path)
