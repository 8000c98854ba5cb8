import pickle

import numpy as np
import pandas as pd
import pytest
import zarr
from cohort_files import stored_cohort

from sominfer.errors import SominferError, SominferWarning
from sominfer.pipeline.cohort.dataset import Dataset
from sominfer.pipeline.cohort.plain_table import load_table
from sominfer.pipeline.cohort.pool import load_cohorts
from sominfer.pipeline.values.findings import looked_at
from sominfer.tables.table_format import TableFormat

pytestmark = pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohorts")
    nights = {"n-007_1": 0, "n-007_2": 1, "n-012_1": 2, "n-013_1": 2, "n-099_1": 3}
    table = "id,Age\n007,90+\n012,-9\n013,50\n500,60\n"
    labels = 'id: ID, pattern: "n-{id}_?", missing: [-9], replace: {age: {"90+": 90}}'
    stored_cohort(folder, "north", nights, table, labels)
    labels = "id: id, rename: {years: age}"
    stored_cohort(folder, "south", {"007": 4, "008": 0}, "id,years\n007,30\n008,31\n", labels)
    return folder


def test_a_cohort_has_a_row_for_each_recording_with_labels(folder):
    with pytest.warns(SominferWarning, match="Left out: n-099_1"):
        data = load_cohorts([folder / "north.yaml"])
    assert data.ids.tolist() == ["n-007_1", "n-007_2", "n-012_1", "n-013_1"]
    assert data.table["Age"].fillna("").tolist() == ["90", "90", "", "50"]
    assert data.table.index.is_unique
    assert data.excluded == [("n-099_1", "no row in the label table"), ("500", "no recording")]


def test_nights_of_one_row_and_copies_of_one_night_are_one_person(folder):
    with pytest.warns(SominferWarning, match="n-012_1 = north: n-013_1"):
        data = looked_at(load_cohorts([folder / "north.yaml"]), [])
    assert data.people.tolist() == ["007", "007", "012", "012"]


def test_pooled_cohorts_share_columns_and_copies_but_not_ids(folder):
    data = load_cohorts([folder / "north.yaml", folder / "south.yaml"])
    with pytest.warns(SominferWarning) as caught:
        assert len(set(looked_at(data, []).people[data.persons == "007"])) == 2
    assert "Several cohorts may have the person 007" in str(caught[0].message)
    assert data.table["Age"].tolist()[-2:] == ["30", "31"]
    assert data.table["cohort"].tolist() == ["north"] * 4 + ["south"] * 2
    assert pd.factorize(data.people)[0].tolist() == [0, 0, 1, 1, 2, 0]
    part = pickle.loads(pickle.dumps(data.take([4, 0])))
    for position, (store, name) in enumerate([("south", "007"), ("north", "n-007_1")]):
        expected = zarr.open_group(folder / f"out/stores/{store}.zarr", mode="r")[name]["eeg"][:]
        np.testing.assert_array_equal(part.night(position).signals["eeg"], expected)


def test_cohorts_of_one_population_share_their_people(folder):
    files = [folder / f"{name}-visit.yaml" for name in ("north", "south")]
    for name, file in zip(("north", "south"), files, strict=True):
        text = (folder / f"{name}.yaml").read_text().replace("{table", "{population: p, table")
        file.write_text(f"name: {name}\n{text}")
    people = load_cohorts(files).people
    assert people[0] == people[4]


def test_a_row_without_a_recording_is_kept_in_its_place(folder):
    table = pd.DataFrame({"id": ["008", "nobody", None, "007"]}, index=list("wxyz"))
    with pytest.warns(SominferWarning, match="2 of 4 rows have no recording"):
        data = Dataset(table, folder / "out/stores/south.zarr", id="id")
    assert data.ids.tolist() == ["008", None, None, "007"]
    assert data.seconds.tolist() == [20, 0, 0, 20]
    assert data.night(1) is None
    assert data.modalities[:3] == ("eeg", "ecg", "breathing")
    assert data.without_signals().modalities == ()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"id": "id"}, "leading zeros"),
        ({}, "which column names"),
        ({"id": "id", "person": "who", "pattern": "{id:03}"}, '"who" is empty in row 1'),
        ({"id": "id", "pattern": "n-"}, "not a pattern"),
    ],
)
def test_a_table_that_does_not_fit_its_store_is_refused(folder, options, message):
    table = pd.DataFrame({"id": [7, 8], "who": ["a", None]})
    with pytest.raises(SominferError, match=message):
        Dataset(table, folder / "out/stores/south.zarr", **options)


def test_a_recording_may_have_one_row_to_train_on(folder, tmp_path):
    (tmp_path / "t.csv").write_text("id,x\n007,1\n007,2\n")
    with pytest.raises(SominferError, match='"007" in rows 2, 3'):
        load_table(tmp_path / "t.csv", folder / "out/stores/south.zarr", TableFormat(id="id"))


def test_a_plain_tables_rows_are_people_and_its_fingerprint_follows_its_cells():
    table = pd.DataFrame({"x": [1.0, 1.0, np.nan]})
    data = Dataset(table)
    assert len(set(data.people)) == 3
    assert data.fingerprint == Dataset(table.set_axis([5, 6, 7])).fingerprint
    assert data.fingerprint != Dataset(table.fillna(0)).fingerprint
