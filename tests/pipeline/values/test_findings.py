"""What `si.fit`, `train` and `check` say of a table's values, and what they leave alone."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.pipeline.cohort.people import likely_people
from sominfer.pipeline.values.findings import look_at
from sominfer.tables.read import read_table
from sominfer.variables.columns import Variable

ROWS = 120


def draw(kind, seed=0, rows=ROWS):
    random = np.random.default_rng(seed)
    return {
        "near 50": random.normal(50, 5, rows).round(1),
        "years": random.integers(30, 86, rows),
        "1 to 5": random.integers(1, 6, rows),
        "0 or 1": random.integers(0, 2, rows),
        "score": random.binomial(24, 0.2, rows),
        "skewed": random.lognormal(2, 0.7, rows).round(1),
        "kg": random.normal(80, 12, rows).round(1),
        "sex": random.choice(["F", "M"], rows),
        "smoking": random.choice(["Never", "Former", "Current"], rows),
    }[kind].astype(object)


def look(table, *declared, **options):
    names = [name for name in table if name not in (*options.values(), "cohort")]
    specs = [Variable.model_validate(one) for one in declared or names]
    data, found = look_at(Dataset(table, **options), specs)
    return data, [finding.text for finding in found]


@pytest.mark.parametrize(
    ("name", "kind", "cell", "rows", "said"),
    [
        ("x", "near 50", 5230, [7], "extreme"),
        ("x", "near 50", 523, [7, 8], "extreme"),
        ("x", "near 50", 0.52, [7], "extreme"),
        ("x", "near 50", -50, [7], "extreme"),
        ("x", "skewed", 830, [7], "extreme"),
        ("x", "1 to 5", 44, [7], "extreme"),
        ("AgeAtVisit", "years", -4, [7], "impossible"),
        ("age_s2", "years", 130, [7], "impossible"),
        ("Epworth score", "score", 27, [7], "impossible"),
        ("age", "years", -1, [7], "missing-value code"),
        ("age", "years", 999, [7], "missing-value code"),
        ("x", "1 to 5", 99, [7, 20, 31], "missing-value code"),
        ("x", "1 to 5", 9, [7], "missing-value code"),
        ("x", "1 to 5", 7, [7, 20, 31], "missing-value code"),
        ("x", "0 or 1", 9, [7, 20], "missing-value code"),
        ("x", "0 or 1", -9, [7], "missing-value code"),
        ("x", "score", -1, [7, 20], "missing-value code"),
        ("x", "score", 888, list(range(7, 40)), "missing-value code"),
        ("x", "near 50", 99.9, [7, 20], "missing-value code"),
        ("x", "near 50", 0, [7, 20], "missing-value code"),
        ("x", "sex", "Unknown", [7], "missing-value code"),
        ("x", "sex", "male", [7], "different levels"),
        ("x", "smoking", "Curent", [7], "different levels"),
        ("x", "near 50", -32768, list(range(7, 40)), "missing-value code"),
        ("age", "years", 0, [7, 20, 31], "missing-value code"),
        ("x", "0 or 1", 2, [7], "makes a third"),
    ],
)
def test_a_doubtful_cell_is_named_once_with_its_row(name, kind, cell, rows, said):
    cells = draw(kind)
    assert look(pd.DataFrame({name: cells}))[1] == []
    cells[rows] = cell
    [text] = look(pd.DataFrame({name: cells}))[1]
    assert f'"{name}"' in text and f'"{cell}" in row' in text and said in text
    assert f" {rows[0]}" in text.split(" in row")[1]


def test_a_quarter_of_a_column_in_another_unit_is_named():
    cells = draw("kg")
    cells[:30] *= 1000
    [text] = look(pd.DataFrame({"x": cells}))[1]
    assert "two units" in text and " in row 0, " in text and "25 more" in text


def test_a_family_of_codes_and_a_wild_cell_do_not_hide_each_other():
    cells = draw("1 to 5")
    cells[:7] = 97, 98, 98, 99, -8, -9, 4000
    named = [text.split('"')[3] for text in look(pd.DataFrame({"x": cells}))[1]]
    assert named == ["-9", "-8", "97", "98", "99", "4000"]


@given(st.integers(0, 10**6), st.integers(0, 299), st.sampled_from(["near 50", "years", "kg"]))
def test_one_cell_in_300_multiplied_by_100_is_the_one_named(seed, row, kind):
    cells = draw(kind, seed, 300)
    cells[row] *= 100
    [text] = look(pd.DataFrame({"x": cells}))[1]
    assert f" in row {row}, " in text


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("x", [-1, 1] * 30),
        ("x", [-1, 0, 1] * 20),
        ("x", list(range(1, 10)) * 9),
        ("x", list(range(101))),
        ("dose", [0] * 40 + list(range(50, 90))),
        ("age_z", np.linspace(-2, 2, 50)),
        ("age", np.linspace(-2, 2, 50)),
        ("weight change", [-2.5, *range(20)]),
    ],
)
def test_an_ordinary_scale_is_left_alone(name, cells):
    assert look(pd.DataFrame({name: cells}))[1] == []


def test_what_the_user_declared_is_taken_as_meant():
    table = pd.DataFrame({"x": [*draw("near 50"), 5230], "y": [*draw("1 to 5"), 9]})
    levels = {"name": "y", "levels": [1, 2, 3, 4, 5, 9]}
    assert look(table, {"name": "x", "bounds": [0, 6000]}, levels)[1] == []
    assert (
        '"5230" in row 120, which is impossible'
        in look(table, {"name": "x", "bounds": [0, 99]})[1][0]
    )


def pooled(name, first, second):
    cohorts = ["north"] * len(first) + ["south"] * len(second)
    return look(pd.DataFrame({name: [*first, *second], "cohort": cohorts}))[1]


@pytest.mark.parametrize(
    ("name", "kind", "recode"),
    [
        ("sex", "0 or 1", lambda cell: cell + 1),
        ("smoker", "0 or 1", lambda cell: "Yes" if cell else "No"),
        ("sex", "sex", {"F": "Female", "M": "Male"}.get),
        ("quality", "1 to 5", lambda cell: cell - 1),
        ("weight", "kg", lambda cell: cell * 2.2),
        ("x", "skewed", lambda cell: cell * 60),
        ("age", "years", lambda cell: cell * 12),
        ("age", "years", lambda cell: (cell - 57) / 16),
    ],
)
def test_another_coding_in_one_cohort_is_named_and_nothing_else(name, kind, recode):
    first, second = draw(kind), draw(kind, 1, 40)
    assert pooled(name, first, second) == []
    [text] = pooled(name, first, [recode(cell) for cell in second])
    assert f'"{name}" seems to have other codes or units in south than in north' in text


def test_cohorts_of_different_people_have_no_other_coding():
    assert pooled("sex", draw("sex"), ["M"] * 40) == []
    assert pooled("age", draw("years"), np.linspace(5, 10, 40)) == []
    assert pooled("site", ["a", "b"] * 20, ["c", "d"] * 20) == []
    assert "no value in south" in pooled("sex", draw("sex"), [None] * 40)[0]


def noise(seed, kinds, rows=60):
    return pd.DataFrame({f"v{n}": draw(kind, seed + n, rows) for n, kind in enumerate(kinds)})


@settings(max_examples=10)
@given(
    st.integers(0, 10**6),
    st.sampled_from([["near 50"] * 3, ["years", "sex", "score", "kg"], ["1 to 5"] * 7]),
)
def test_copies_are_one_person_and_equal_rows_by_chance_are_not(seed, kinds):
    table = noise(seed, kinds)
    assert len(set(look(table)[0].people)) == len(table)
    some_twice = pd.concat([table, table[:25]], ignore_index=True)
    people = look(some_twice.assign(number=range(85)), *table.columns)[0].people
    assert (people[:25] == people[60:]).all() and len(set(people)) >= 58


@pytest.mark.parametrize(
    "change",
    [
        lambda table, random: table.round(1),
        lambda table, random: table.assign(e=random.gamma(1, 9, 60), f=random.normal(size=60)),
        lambda table, random: table.mask(random.random(table.shape) < 0.1),
    ],
    ids=["rounded", "another night", "with gaps"],
)
def test_rows_that_are_nearly_copies_are_one_person(change):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(50, 5, (60, 6)).round(3), columns=list("abcdef"))
    assert look(table)[1] == []
    data, found = look(pd.concat([table, change(table, random)], ignore_index=True))
    assert (data.people[:60] == data.people[60:]).all() and len(set(data.people)) == 60
    assert "nearly repeat" in found[-1]


@pytest.mark.parametrize("rows", [100, 2000])
def test_a_column_computed_from_others_is_no_proof_of_copies(rows):
    random = np.random.default_rng(0)
    cm, kg = random.normal(170, 7, rows).round(), random.normal(80, 9, rows).round()
    table = pd.DataFrame({"bmi": (1e4 * kg / cm**2).round(1), "height": cm, "weight": kg})
    assert table.duplicated().any() and look(table)[1] == []


def test_coarse_answers_that_go_together_are_no_copies():
    random = np.random.default_rng(0)
    answers = random.normal(size=(500, 1)) + random.normal(0, 0.4, (500, 8))
    table = pd.DataFrame(answers.round().clip(0, 3)).rename(columns=str)
    assert table.duplicated().sum() > 200 and look(table)[1] == []


def test_one_person_under_two_ids_is_found_by_values_or_by_spelling():
    table = noise(0, ["years", "kg", "near 50", "skewed"]).assign(
        id=[f"P{n:02}" for n in range(60)]
    )
    table.loc[60] = [*table.iloc[3, :4], "Q17"]
    table.loc[61] = [*noise(9, ["years", "kg", "near 50", "skewed"]).iloc[0], "p-5"]
    table.loc[62] = table.loc[8]
    data, (spelling, values, whole) = look(table, "v0", id="id")
    assert '"p05" = "p-5"' in spelling and "rows 3 = 60" in values and "in row 62" in whole
    assert len(set(data.people)) == 60


@pytest.mark.parametrize(
    ("column", "cells", "said"),
    [
        ("id", [f"P{n}_night{k}" for n in range(6) for k in (1, 2)], "P0_night1, P0_night2"),
        ("id", [f"{n}{k}" for n in range(6) for k in "ab"], "0a, 0b"),
        ("id", [f"P{n}_2021-0{k}-12" for n in range(6) for k in (1, 2)], "P0_2021-01-12, "),
        ("id", [f"visit{k}_P{n}" for n in range(6) for k in (1, 2)], "visit1_P0, visit2_P0"),
        ("id", [f"P{n}{k}" for n in range(6) for k in ("", "_repeat")], "P0, P0_repeat"),
        ("USUBJID", [f"s{n}" for n in range(6)] * 8, '"USUBJID" repeats'),
        ("id", [f"site{n}_{k}" for n in (1, 2) for k in range(10)], None),
        ("Subject ID", [f"s{n}" for n in range(6)] * 8, '"Subject ID" repeats'),
        ("patient", ["a", None, "b", None, "c", None], '"patient" is empty in row 1, 3, 5'),
        ("patient_group", ["a", "b", "c"] * 20, None),
    ],
)
def test_rows_that_seem_to_be_one_persons_count_as_one_person(column, cells, said):
    data, found = look(pd.DataFrame({"id": range(len(cells)), column: cells}), "id", id="id")
    if said:
        assert said in found[0] and len(set(data.people)) == min(len(cells) // 2, 6)
    else:
        assert len(set(data.people)) == len(cells)


@pytest.mark.parametrize(
    ("file", "options", "missing"),
    [
        ("eegmat/subject-info.csv", {"id": "Subject"}, []),
        ("bidmc/subjects.csv", {"id": "record", "person": "patient"}, ["?"]),
        ("epilepsy-guinea-bissau/labels.csv", {"id": "record"}, []),
        ("label-tables/ucddb_SubjectDetails.xls", {"id": "Study Number"}, []),
        ("label-tables/sleepedf_SC-subjects.xls", {"person": "subject"}, []),
    ],
)
def test_a_clean_real_table_raises_no_alarm(shared, file, options, missing):
    table = read_table(shared / "data" / file, missing)
    assert look(table, **options)[1] == []
    assert "person" in options or likely_people(table, options["id"]) is None


def test_ptbxl_has_only_its_known_age_of_300(shared):
    table = read_table(shared / "data/ptbxl/labels.csv")
    [text] = look(table, id="record", person="patient_id")[1]
    assert text.startswith('"age" has "300.0"') and "33 more" in text
    assert look(table.replace({"age": {"300.0": "90"}}), id="record", person="patient_id")[1] == []


@pytest.mark.parametrize(
    "columns", [range(35), [*range(33), 34], [*range(11), 33, 26, 28, 20], [*range(11), 26]]
)
def test_dermatologys_equal_rows_are_no_copies(shared, columns):
    table = pd.read_csv(shared / "data/dermatology/dermatology.data", header=None, na_values="?")
    assert look(table[list(columns)].rename(columns={33: "age"}).rename(columns=str))[1] == []


@pytest.mark.slow
def test_the_uci_tables_have_only_their_true_copies(shared):
    for file in sorted((shared / "data/uci-regression").glob("*.npz")):
        arrays = np.load(file)
        table = pd.DataFrame(np.c_[arrays["x"], arrays["y"]]).rename(columns=str)
        data, found = look(table)
        assert len(set(data.people)) == len(table.drop_duplicates()), file.stem
        assert all("repeat another" in text for text in found), file.stem
