import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sominfer.errors import SominferError
from sominfer.pipeline.check.guess_labels import guess_naming
from sominfer.pipeline.cohort.match_rows import match_rows, read_labels
from sominfer.pipeline.cohort.people import merge_people, people_of
from sominfer.tables.table_format import Labels


def matched(ids, recordings, **settings):
    labels = Labels(table="t.csv", id="id", **settings)
    match = match_rows(pd.DataFrame({"id": ids}), labels, recordings)
    return {name: ids[row] for name, row in match.rows.items()}


@pytest.mark.parametrize(
    ("ids", "pattern", "pairs", "strays"),
    [
        (["007", "7"], "{id}", {"007": "007", "7": "7"}, ["07"]),
        (["200077"], "shhs2-{id}", {"SHHS2-200077": "200077"}, ["shhs1-200077"]),
        (["7", "1200"], "n{id:03}", {"n007": "7", "n1200": "1200"}, ["n7"]),
        (["1"], "*{id}*", {"night1b": "1"}, ["night12", "21"]),
        (["a_1"], "{id}_*", {"a_1_first": "a_1", "a_1_x_y": "a_1"}, ["a_1"]),
        (["a.EDF", "x/n"], "{id}", {"a": "a.EDF", "x--n": "x/n"}, ["y--n"]),
        ([7.0, None], "{id}", {"7": 7.0}, ["nan"]),
        (["7.0", "12.0", None], "n{id}", {"n7": "7.0", "n12": "12.0"}, ["n70"]),
        (["7.0", "7.1"], "{id}", {"7.0": "7.0", "7.1": "7.1"}, ["7"]),
        (["Zo\u00eb"], "\u00e9-{id}", {"e\u0301-Zoe\u0308": "Zo\u00eb"}, ["e-Zoe"]),
    ],
)
def test_a_row_finds_its_own_recordings_and_no_others(ids, pattern, pairs, strays):
    assert matched(ids, [*pairs, *strays], pattern=pattern) == pairs


@pytest.mark.parametrize(
    ("ids", "recordings", "pattern", "message"),
    [
        (["a", "a_b"], ["a_b_1"], "{id}_*", "more than one row: a, a_b"),
        (["n"], ["x--n", "y--n"], "{id}", "different folders"),
        (["7", "07"], ["007"], "{id:03}", "rows 0 and 1 both name"),
    ],
)
def test_a_doubtful_pairing_is_refused(ids, recordings, pattern, message):
    with pytest.raises(SominferError, match=message):
        matched(ids, recordings, pattern=pattern)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, r'"a1" in rows 2, 4'),
        ({"missing": {"agee": [9]}}, 'Did you mean "age"'),
        ({"replace": {"agee": {"x": 1}}}, 'Did you mean "age"'),
    ],
)
def test_a_repeated_id_or_a_misspelt_column_is_named(tmp_path, settings, message):
    (tmp_path / "t.csv").write_text("id,age\na1,3\nb,4\nA1,5\n")
    with pytest.raises(SominferError, match=message):
        read_labels(Labels(table=str(tmp_path / "t.csv"), id="id", **settings))


def test_a_person_can_be_read_from_the_recordings_name():
    table = pd.DataFrame({"id": ["p1_n1", "p1_n2", "p10_n1"]})
    labels = Labels(table="t", id="id", person_pattern="{person}_n?")
    assert people_of(table, labels, table["id"], "t") == ["p1", "p1", "p10"]


def test_sleep_edfs_real_table_names_its_nights_by_two_columns(shared):
    file = shared / "data/label-tables/sleepedf_SC-subjects.xls"
    labels = Labels(table=str(file), pattern="SC4{subject:02}{night:01}*", person="subject")
    table = read_labels(labels)
    match = match_rows(table, labels, ["SC4001E0-PSG", "SC4002E0-PSG", "SC4111E0-PSG"])
    assert [match.row_names[row] for row in match.rows.values()] == ["0/1", "0/2", "11/1"]
    assert people_of(table.iloc[list(match.rows.values())], labels, list(match.rows), "t") == [
        "0",
        "0",
        "11",
    ]


def test_the_id_of_ucddbs_real_table_is_guessed_over_its_row_numbers(shared):
    table = read_labels(
        Labels(table=str(shared / "data/label-tables/ucddb_SubjectDetails.xls"), id="S/No")
    )
    names = [f"ucddb{n:03}" for n in (2, 3, *range(5, 16), *range(17, 29))]
    assert guess_naming(table, names) == ("Study Number", "{id}")


@given(
    st.lists(st.integers(1, 999), min_size=3, max_size=8, unique=True),
    st.sampled_from(["{}", "shhs2-{}", "mesa-sleep-{:04}", "sub{:03}_PSG", "{}_n{night}"]),
)
def test_a_guessed_pattern_pairs_every_recording_with_its_own_row(ids, form):
    ids = [str(100 + i) for i in ids]
    pairs = {form.format(int(i), night=night): i for i in ids for night in (1, 2)}
    table = pd.DataFrame({"row": range(1, len(ids) + 1), "id": ids})
    column, pattern = guess_naming(table, sorted(pairs))
    assert column == "id"
    assert matched(ids, list(pairs), pattern=pattern) == pairs


def test_copies_join_people_through_any_chain():
    people = merge_people(["d", "c", "c", "a", "z", "y"], [1, 1, 2, 2, None, None])
    assert people == ["a", "a", "a", "a", "z", "y"]
