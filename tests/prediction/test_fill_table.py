import io
import subprocess
import sys

import pandas as pd
import pytest

from sominfer.cli import main

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ask")]

TABLE = """\
id,note,age,Sex,bmi,height,ahi,snoring,shift
007,NA,50,,30.50,180,12,2,day
008,"a, b",70,f,,160,,0,
009,=1+1,40,M,25,176,5,1,night
"""


@pytest.fixture
def fill(trained_folder, tmp_path, capsys):
    def run(text, *flags, status=0):
        (tmp_path / "t.csv").write_text(text)
        assert main(["infer", str(trained_folder), str(tmp_path / "t.csv"), *flags]) == status
        out, err = capsys.readouterr()
        return pd.read_csv(io.StringIO(out), dtype=str, keep_default_na=False) if out else err

    return run


def test_rows_columns_and_known_text_stay_and_empty_cells_are_filled(fill, trained):
    filled = fill(TABLE)
    assert list(filled)[:9] == TABLE.split()[0].split(",")
    assert filled[["id", "note", "Sex", "shift"]].to_numpy().tolist() == [
        ["007", "NA", "M", "day"],
        ["008", "a, b", "f", "retired"],
        ["009", "'=1+1", "M", "night"],
    ]
    assert (filled.bmi[0], filled.bmi_sd[0], filled.sex_p_F[1]) == ("30.50", "", "")
    expected = trained.infer(pd.read_csv(io.StringIO(TABLE))).iloc[1]
    for name in ("bmi", "bmi_low", "ahi_high", "shift_p_day"):
        assert float(filled[name][1]) == pytest.approx(expected[name], rel=1e-5)


def test_a_spreadsheets_export_gives_the_same_answers(fill):
    saved = TABLE.replace(",", ";").replace("a; b", "a, b").replace("30.50", "30,50")
    assert fill(f"\ufeffClinic list;;;;;;;;\n{saved};;;;;;;;\n").equals(fill(TABLE))


def test_a_row_of_which_nothing_is_known_is_filled(fill):
    filled = fill("age,sex,bmi,height,ahi,snoring,shift\n,,,,,,\n50,F,,,,,\n")
    assert len(filled) == 2
    assert float(filled.height[0]) == pytest.approx(170, abs=2)


def test_a_target_is_answered_beside_its_known_cell(fill):
    filled = fill(TABLE.replace("M,25,176", "M,25,155"), "--targets", "sex", "--next", "bmi")
    assert (filled.Sex[2], filled.sex_inferred[2]) == ("M", "F")
    assert float(filled.next_ahi[1]) > 0.3


def test_nothing_is_overwritten(fill, tmp_path):
    assert "left alone" in fill(TABLE, "--out", str(tmp_path / "t.csv"), status=2)
    assert "written as CSV" in fill(TABLE, "--out", str(tmp_path / "t.xlsx"), status=2)
    assert "already has bmi_sd" in fill(TABLE.replace("note", "bmi_sd"), status=2)


def test_a_bad_cell_is_named_with_its_file_and_row(fill):
    message = fill(TABLE.replace("night", "nihgt"), status=2)
    assert 't.csv, row 4: "nihgt"' in message
    assert 'Did you mean "night"?' in message


def test_the_training_tables_missing_codes_apply_to_questions(strangers, tmp_path, capsys):
    table, model = tmp_path / "t.csv", str(tmp_path / "model")
    strangers.iloc[:40].to_csv(table, index=False)
    experiment = tmp_path / "e.yaml"
    experiment.write_text(
        f"table: {table}\nmissing: [-9]\nvariables: [bmi, height]\ntraining: {{epochs: 2}}"
    )
    assert main(["train", str(experiment), "--out", model]) == 0
    table.write_text("bmi,height\n-9,170\n")
    assert main(["infer", model, str(table), "--out", str(tmp_path / "out.csv")]) == 0
    assert 20 < pd.read_csv(tmp_path / "out.csv").bmi.item() < 35
    capsys.readouterr()
    assert main(["infer", model, "--known", "bmi=-9", "height=170"]) == 0
    assert capsys.readouterr().out.startswith("bmi ")


def test_in_a_table_without_ids_training_rows_are_known_by_their_values(fill, known, strangers):
    rows = pd.concat([known[:2], strangers[:2]], ignore_index=True)
    rows.loc[3, "bmi"] = None
    assert fill(rows.to_csv(index=False)).trained_on.tolist() == ["yes", "yes", "no", ""]


def test_a_tables_own_flags_are_kept_beside_those_of_its_answers(fill):
    filled = fill(TABLE.replace("note", "flags").replace(",50,", ",,"))
    assert filled.flags_in_table.tolist()[:2] == ["NA", "a, b"]
    assert filled["flags"].tolist()[:2] == ["age: this covariate is not given", ""]


def test_a_reader_that_leaves_early_ends_it_silently(trained_folder, strangers, tmp_path):
    pd.concat([strangers] * 3).to_csv(tmp_path / "t.csv", index=False)
    command = [sys.executable, "-m", "sominfer", "infer", trained_folder, tmp_path / "t.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"age,")
        process.stdout.close()
        assert process.stderr.read() == b""
