import pytest
from cohort_files import USUAL, write_edf

from sominfer.cli import main
from sominfer.errors import SominferError, SominferWarning
from sominfer.pipeline.check.survey import check_cohort, check_files
from sominfer.pipeline.cohort.config import load_cohort
from sominfer.pipeline.cohort.match_rows import read_labels
from sominfer.pipeline.cohort.pool import load_cohorts

OTHER_SITE = {"EKG_Off": "mV", "C4": "uV", "M1": "uV", "no: #1": "uV", "Flow": ""}


@pytest.fixture
def clinic(tmp_path):
    assert main(["init", str(tmp_path)]) == 0
    folder = tmp_path / "data/clinic #1"
    write_edf(folder / "psg-007.edf", seed=1)
    write_edf(folder / "psg-008.edf", dict(reversed(USUAL.items())), seed=2, seconds=30, gain=2)
    write_edf(folder / "b/psg-009.edf", OTHER_SITE, seed=3)
    write_edf(folder / "psg-010.edf", seed=4)
    (folder / "people.csv").write_text("No;Age\n7;63,5\n8;90+\n9;50\n11;?\n12;41\n13;42\n")
    return folder


def test_check_groups_montages_and_names_ids_on_one_side_only(clinic, capsys):
    assert main(["check", str(clinic)]) == 0
    text = " ".join(capsys.readouterr().out.split())
    for expected in (
        "4 recordings would be stored, in 2 montages",
        "Montage 1: 3 recordings of 20 s to 30 s",
        "eeg C4 minus M1 128 Hz uV (also fits: C4) ecg missing",
        "unused EKG_Off",
        "recordings with no row: 1: psg-010",
        "rows with no recording: 3: 11, 12, 13",
        '"90+" in row 3',
    ):
        assert expected in text


@pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning")
def test_the_draft_as_written_ingests_what_check_promised(clinic, tmp_path):
    (clinic / "broken.edf").write_bytes(b"not a recording")
    file = tmp_path / "configs/cohorts/clinic.yaml"
    assert main(["check", str(clinic), "--out", str(file)]) == 1
    assert 'source: "${data}/clinic #1"' in file.read_text()
    assert check_cohort(file).unusable == ["broken"]
    assert main(["ingest", str(file), "--workers", "1"]) == 1
    data = load_cohorts([file])
    assert dict(zip(data.ids, data.table["Age"], strict=True)) == {
        "psg-007": "63.5",
        "psg-008": "90+",
        "psg-009": "50",
    }
    assert [entry.labels["eeg"] for entry in data.entries] == ["C4-M1", "C4-M1", "C4 minus M1"]
    assert main(["check", str(clinic), "--out", str(file)]) == 2  # an edited draft is kept


def test_a_folder_of_copies_can_be_left_out_and_the_draft_says_so(clinic, tmp_path, capsys):
    write_edf(clinic / "old/psg-007.edf", seed=1)
    assert main(["check", str(clinic), "--id", "No"]) == 2
    assert "exclude their folder" in capsys.readouterr().err
    file = tmp_path / "clinic.yaml"
    assert main(["check", str(clinic), "--exclude", "old/*", "--out", str(file)]) == 0
    assert list(check_cohort(file).labels.match.rows) == ["psg-007", "psg-008", "psg-009"]


def test_numbers_typed_with_their_unit_are_pointed_out(clinic):
    (clinic / "people.csv").write_text("No,height,sleep,ward\n7,172 cm,84%,1a\n8,180 cm,9%,2b\n")
    notes = check_files([str(clinic)]).labels.text_among_numbers
    assert [note.split(" has a unit")[0] for note in notes] == ['"height"', '"sleep"']


def test_several_nights_of_one_row_are_not_said_to_be_several_people(clinic, capsys):
    write_edf(clinic / "psg-007b.edf", seed=5)
    assert main(["check", str(clinic), "--id", "No", "--pattern", "psg-{id:03}*"]) == 0
    text = capsys.readouterr().out
    assert "4 recordings of 3 people" in text and "own person" not in text
    assert '"Age" has "?" in row 5' in text


REDCAP = "record_id,redcap_event_name,age,ess,psg_complete\n" + "".join(
    f"{n},baseline,{40 + n},,0\n{n},night,,{n},2\n{n},call,{40 + n},,0\n" for n in (7, 8, 9)
)


def test_a_persons_events_are_joined_unless_they_disagree(clinic):
    (clinic / "people.csv").write_text(REDCAP)
    with pytest.warns(SominferWarning, match="were joined"):
        labels = check_files([str(clinic)]).labels.labels
        table = read_labels(labels)
    assert table[["record_id", "age", "ess"]].to_numpy().tolist() == [
        [str(n), str(40 + n), str(n)] for n in (7, 8, 9)
    ]
    (clinic / "people.csv").write_text(REDCAP.replace("call,48", "call,49"))
    with pytest.raises(SominferError, match="age has different values in rows 5, 6, 7"):
        read_labels(labels)


def test_unknown_labels_still_get_a_draft_to_fill_in(tmp_path, capsys):
    write_edf(tmp_path / "edf/a.edf", {"Kanal 1": "uV"})
    assert main(["check", str(tmp_path / "edf"), "--out", str(tmp_path / "c.yaml")]) == 2
    assert "The file has: Kanal 1" in capsys.readouterr().out
    text = (tmp_path / "c.yaml").read_text()
    (tmp_path / "c.yaml").write_text(text.replace("# eeg: [LABEL]", "eeg: [Kanal 1]"))
    assert main(["check", str(tmp_path / "c.yaml")]) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--id", "Nr"], 'no column "Nr"'),
        (["--id", "No", "--pattern", "x{id}"], "no row names a recording"),
        (["--pattern", "{"], "not a pattern"),
        (["--labels", "absent.csv"], "No such file"),
        (["--preset", "shhs"], "Did you mean"),
    ],
)
def test_a_wrong_option_is_named(clinic, capsys, options, message):
    assert main(["check", str(clinic), *options]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("name", "recordings", "people"), [("eegmat", 72, 36), ("bidmc", 53, 46)])
@pytest.mark.slow
def test_a_shipped_cohort_fits_its_real_files(shared, tmp_path, name, recordings, people):
    main(["init", str(tmp_path)])
    (tmp_path / "params.yaml").write_text(f"data: {shared / 'data'}\n")
    survey = check_cohort(tmp_path / f"configs/cohorts/{name}.yaml")
    assert (len(survey.labels.match.rows), survey.labels.people) == (recordings, people)
    assert not survey.set_aside
    assert not survey.labels.text_among_numbers and not survey.labels.warnings
    restated = [note.split('"')[1:4:2] for note in survey.labels.giveaways]
    assert restated == ([["Count quality", "Number of subtractions"]] if name == "eegmat" else [])


def test_the_repeated_patients_of_a_real_cohort_are_found_unaided(shared):
    labels = check_files([str(shared / "data/bidmc")]).labels
    assert (labels.labels.id, labels.labels.pattern, labels.people) == ("record", "{id}", 46)


def test_only_the_draft_of_simulated_files_says_that_they_are(clinic, tmp_path):
    assert main(["simulate", "--out", str(tmp_path / "made"), "--people=1", "--minutes=2"]) == 0
    for source, simulated in ((tmp_path / "made/edf", True), (clinic, False)):
        draft = tmp_path / f"{simulated}.yaml"
        assert main(["check", str(source), "--out", str(draft)]) == 0
        assert load_cohort(draft).simulated is simulated
