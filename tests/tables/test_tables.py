import csv
import tracemalloc
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sominfer.errors import SominferError, SominferWarning
from sominfer.tables import file_types
from sominfer.tables.names import need_column
from sominfer.tables.read import read_table
from sominfer.tables.recode import recode
from sominfer.tables.table_format import TableFormat
from sominfer.tables.write import write_csv

pytestmark = pytest.mark.filterwarnings("error::sominfer.errors.SominferWarning")

CLEAN = {
    "id": ["007", "012"],
    "age": ["63", None],
    "bmi": ["24.5", "-1.25"],
    "site": ["Zürich", "B"],
}


def cells(table):
    return {name: [None if pd.isna(v) else v for v in table[name]] for name in table}


@pytest.fixture
def read(tmp_path):
    def read(content, *args, **options):
        file = tmp_path / "labels.csv"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(file, *args, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "id,age,bmi,site\n007,63,24.5,Zürich\n012,,-1.25,B\n",
        "\ufeffid,age,bmi,site\r\n007,63,24.5,Zürich\r\n012,NA,-1.25,B",
        "id,age,bmi,site\r007,63,24.5,Zürich\r012,#N/A,-1.25,B\r",
        "id;age;bmi;site\n007;63;24,5;Zürich\n012;;-1,25;B\n",
        "id,age,bmi,site\n007,63,24.5,Zu\u0308rich\n012,,-1.25,B\n",
        "sep=;\nid;age;bmi;site\n007;63;24,5;Zürich\n012;;\u22121,25;B\n",
        "id\tage\tbmi\tsite\n007\t63\t24,5\tZürich\n012\t\t-1,25\tB\n",
        'id, age, bmi, site\n007, 63, "24,5", Zürich \n012, , "-1,25", B\n',
        "Sleep study, 2024\n\nid;age;bmi;site\n007;63;24,5;Zürich\n;;;\n012;;-1,25;B\n\n",
        "Study,,,\nExported,2024,,\nid,age,bmi,site\n007,63,24.5,Zürich\n012,,-1.25,B\n",
        "who,body,,place\nid,age,bmi,site\n007,63,24.5,Zürich\n012,,-1.25,B\n",
        ",id,age,bmi,site,,\n,007,63,24.5,Zürich,,\n,012,,-1.25,B,,\n",
        "id,age,bmi,site\n007,63,24.5,Zürich\nid,age,bmi,site\n012,,-1.25,B\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    assert cells(read(text)) == CLEAN


def test_the_index_is_the_row_that_a_spreadsheet_shows(read):
    assert read("Title\n\nid,age\na,1\n\nb,2\n").index.tolist() == [4, 6]


def test_a_workbook_keeps_an_id_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Title"], [], list(CLEAN), [7, 63.0, 24.5, "Zürich"], ["012", None, -1.25, "B"]):
        book.active.append(row)
    book.active["A4"].number_format = "000"
    book.create_sheet("Empty")
    book.save(tmp_path / "labels.xlsx")
    table = read_table(tmp_path / "labels.xlsx")
    assert cells(table) == CLEAN
    assert table.index.tolist() == [4, 5]


def test_a_second_sheet_is_never_passed_over_in_silence(tmp_path):
    file = tmp_path / "labels.xlsx"
    with pd.ExcelWriter(file) as book:
        pd.DataFrame({"note": ["x"]}).to_excel(book, sheet_name="Notes", index=False)
        pd.DataFrame({"age": [63]}).to_excel(book, sheet_name="People", index=False)
    with pytest.warns(SominferWarning, match='"Notes", the first of 2'):
        read_table(file)
    assert cells(read_table(file, sheet="People")) == {"age": ["63"]}
    with pytest.raises(SominferError, match='Did you mean "People"'):
        read_table(file, sheet="people")


def test_parquet_keeps_a_named_index_and_long_integers(tmp_path):
    table = pd.DataFrame({"id": ["007", "012"], "n": pd.array([2**60 + 1, None], dtype="Int64")})
    table.set_index("id").to_parquet(tmp_path / "labels.parquet")
    expected = {"id": ["007", "012"], "n": [str(2**60 + 1), None]}
    assert cells(read_table(tmp_path / "labels.parquet")) == expected


@pytest.mark.parametrize("name", ["ucddb_SubjectDetails", "sleepedf_SC-subjects"])
def test_a_real_workbook_agrees_with_pandas(shared, name):
    file = shared / "data/label-tables" / f"{name}.xls"
    expected = pd.read_excel(file).select_dtypes("number").dropna(axis=1, how="all")
    for saved in (file, file.with_suffix(".csv")):
        np.testing.assert_allclose(read_table(saved)[expected.columns].astype(float), expected)


@given(st.lists(st.floats(-1e7, 1e7).map(lambda x: round(x, 2)), min_size=1, max_size=6), st.data())
def test_numbers_survive_every_national_spelling(tmp_path_factory, values, data):
    group, decimal = data.draw(st.sampled_from([",.", ".,", " ,", "'.", "\u202f,"]))
    spelt = [f"{v:,.2f}".translate(str.maketrans(",.", group + decimal)) for v in values]
    file = tmp_path_factory.mktemp("numbers") / "labels.csv"
    with file.open("w", newline="", encoding="utf-8") as out:
        writer = csv.writer(out, delimiter=data.draw(st.sampled_from(",;\t")))
        writer.writerows([("id", "x"), *enumerate(spelt)])
    assert read_table(file)["x"].astype(float).tolist() == values


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("id;x\na;1,234\n", "1.234"),
        ("id;x\na;1.234\n", "1.234"),
        ('id,x\na,"1,234"\n', "1234"),
        ("id;x;y\na;1.234;0,5\n", "1234"),
    ],
)
def test_a_number_with_two_readings_is_never_guessed_in_silence(read, text, value):
    with pytest.warns(SominferWarning, match=f'"x".*read as {value}'):
        assert read(text)["x"].tolist() == [value]


def test_a_column_settles_its_own_decimal_mark(read):
    assert read("id;x\na;1,234\nb;0,5\nc;90+\n")["x"].tolist() == ["1.234", "0.5", "90+"]
    assert read("id,x\na,1.234\n")["x"].tolist() == ["1.234"]


def test_missing_codes_match_by_value_and_spare_ids(read):
    table = read("id;a;b\n999;999,0;None\n2;?;999\n", [999, "?"], ids=["ID"])
    assert cells(table) == {"id": ["999", "2"], "a": [None, None], "b": ["None", None]}
    assert cells(read("a,b\n9,9\n", {"A": [9], "absent": [1]})) == {"a": [None], "b": ["9"]}


def test_a_row_of_empty_cells_is_kept_on_request(read):
    assert cells(read("a,b\n1,\n,\n\n", keep_empty=True)) == {"a": ["1", None], "b": [None, None]}


def test_a_header_is_found_above_words_and_beside_an_unnamed_index(read):
    assert list(read("id,sex,\na,F,note\nb,M,\n")) == ["id", "sex", "Unnamed: 2"]
    assert list(read(",age\n0,63\n1,58\n")) == ["Unnamed: 0", "age"]
    assert cells(read("age\n63\n58\n")) == {"age": ["63", "58"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,site\na,B\nb,Zürich\n".encode("cp1252"), "row 3 is not UTF-8"),
        ("id,x\na,1\n".encode("utf-16"), "CSV UTF-8"),
        ("id,x,y\na,1,2\nb,24,5,3\n", "row 3 has 4 cells"),
        ("x\n1,5\n2,5\n", "row 2 has 2 cells"),
        ('id,x\n"a,1\nb,2\n', "row 2 has a quotation mark"),
        ("id,age,age\na,1,2\n", "age more than once"),
        ("id,age\n", "no rows under the header"),
        ("\n,,\n", "empty"),
        (b"PK\x03\x04 cut off", "damaged"),
        (b"PAR1 cut off", "damaged"),
    ],
)
def test_a_table_that_cannot_be_trusted_is_refused_with_the_cause(read, content, message):
    with pytest.raises(SominferError, match=f"labels.csv.*{message}"):
        read(content)


def test_a_closing_row_of_totals_is_not_a_person(read):
    with pytest.warns(SominferWarning, match="left out row 5, 6"):
        assert cells(read("id,n\na,1\nb,3\n\nTotal,4\nMean:,2\n"))["n"] == ["1", "3"]
    assert len(read("loss,n\ntotal,1\npartial,3\ntotal,4\n")) == 3


def test_a_cut_off_row_is_named(read):
    with pytest.warns(SominferWarning, match="in row 3"):
        read("id,a,b\nx,1,2\ny,1")


def test_a_table_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(file_types, "MAX_CELLS", 5)
    with pytest.raises(SominferError, match="5 cells at most"):
        read("a,b\n1,2\n3,4\n")


@given(st.text('a1,;."\n\r\t ', max_size=30))
def test_any_text_gives_a_table_or_a_message(tmp_path_factory, text):
    file = tmp_path_factory.mktemp("any") / "labels.csv"
    file.write_text(text)
    with warnings.catch_warnings(action="ignore"):
        try:
            assert read_table(file).index.is_unique
        except SominferError as error:
            assert str(file) in str(error)


def test_columns_are_found_and_recoded_in_any_letter_case(read):
    table = read("ID,Age_S2\na,90+\n")
    assert need_column(table, "id", "t") == "ID"
    how = TableFormat(replace={"age_s2": {"90+": "90"}}, rename={"age_s2": "age", "absent": "x"})
    recoded = recode(table, [how], "t")
    assert cells(recoded) == {"ID": ["a"], "age": ["90"]}
    with pytest.raises(SominferError, match='Did you mean "Age_S2"'):
        need_column(table, "age_s1", "t")


def test_written_text_never_becomes_a_formula(tmp_path):
    table = pd.DataFrame({"=x": ["=1+1", "-1.5", "@a", "-a", None], "n": [-1.0, 2, 3, 4, None]})
    write_csv(table, tmp_path / "out.csv")
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines == ["'=x,n", "'=1+1,-1.0", "-1.5,2.0", "'@a,3.0", "'-a,4.0", ","]
    assert [file.name for file in tmp_path.iterdir()] == ["out.csv"]


@pytest.mark.parametrize(
    "text",
    [
        "sleep,age\naverage,40\ngood,51\npoor,47\naverage,46\n",
        "sleep,age\ngood,51\npoor,47\naverage,40\naverage,62\n",
        "age,sleep\n51,good\n47,average\n,average\n",
    ],
)
def test_a_level_that_is_also_a_word_for_totals_keeps_its_row(read, text):
    assert len(read(text)) == text.count("\n") - 1


def test_a_last_average_is_a_summary_only_if_its_numbers_say_so(read):
    above = "sleep,age,bmi\ngood,51,20\npoor,47,30\ngood,40,26\n"
    with pytest.warns(SominferWarning, match='"average" in row 5 is read as a level'):
        assert len(read(above + "average,62,24\n")) == 4
    with pytest.warns(SominferWarning, match="is read as a level"):
        assert len(read(above + "average,46,25\n")) == 4
    with pytest.warns(SominferWarning, match="left out row 5"):
        assert len(read(above + "Average,46,25.3\n")) == 3


def test_each_row_of_a_merged_cell_has_its_value(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Title"], ["who", "night", "age"], ["a", 1, 63], [None, 2], ["b", 1], [None, 2]):
        book.active.append(row)
    for cells_merged in ("A1:C1", "A3:A4", "C3:C4", "A5:A6"):
        book.active.merge_cells(cells_merged)
    book.save(tmp_path / "labels.xlsx")
    expected = {"who": list("aabb"), "night": list("1212"), "age": ["63", "63", None, None]}
    assert cells(read_table(tmp_path / "labels.xlsx")) == expected


def test_a_large_table_is_never_held_as_python_strings(tmp_path, monkeypatch):
    monkeypatch.setattr("sominfer.tables.read._BLOCK_CELLS", 5000)
    numbers = np.random.default_rng(0).normal(50, 9, (4000, 25)).round(4)
    pd.DataFrame(numbers).add_prefix("x").to_csv(tmp_path / "wide.csv", index=False)
    tracemalloc.start()
    table = read_table(tmp_path / "wide.csv")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(table.astype(float), numbers)
    assert peak_bytes + table.memory_usage(deep=True).sum() < 45 * numbers.size
