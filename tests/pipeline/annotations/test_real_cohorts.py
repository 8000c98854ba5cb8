"""Every real scoring file gives its source's minutes of each stage, and no clean one is flagged."""

import shutil
import zipfile
from collections import Counter
from datetime import datetime

import edfio
import pandas as pd
import pytest
from scored_nights import Night, write_recording

import sominfer as si

pytestmark = pytest.mark.slow
STAGES = ["wake", "n1", "n2", "n3", "rem"]
LETTERS = dict(zip(["W", "N1", "N2", "N3", "R"], STAGES, strict=True))
EVENING = datetime(2021, 2, 9, 22)


class Cohort:
    """Real scoring beside recordings of plain airflow, with the stages that each should give."""

    def __init__(self, folder):
        self.folder, self.expected = folder, {}

    def add(self, id, file, stages, start=EVENING, name=None):
        write_recording(self.folder / f"edf/{id}.edf", Night(start, list(stages), [], []))
        shutil.copyfile(file, self.folder / "edf" / (name or file.name))
        self.expected[id] = Counter(stages)

    def check(self, annotations="{}", flagged=()):
        cohort = self.folder / "cohort.yaml"
        cohort.write_text(f"source: {self.folder}/edf\nannotations: {annotations}\n")
        table = si.measures(si.ingest(cohort, self.folder / "store", workers=1)).set_index("id")
        for id, counts in self.expected.items():
            minutes = table.loc[id, [f"{stage}_min" for stage in STAGES]].tolist()
            assert minutes == [counts[stage] / 2 for stage in STAGES], id
        assert table["flags"].dropna().to_dict() == dict(flagged)
        return table


@pytest.fixture
def cohort(tmp_path):
    return Cohort(tmp_path)


@pytest.fixture
def data(shared):
    return shared / "data/hypnogram-cohorts"


def test_boas(cohort, data):
    for file in data.glob("boas/*_events.tsv"):
        stages = pd.read_csv(file, sep="\t")["stage_hum"].map(dict(enumerate(STAGES)))
        cohort.add(file.name.replace("events.tsv", "eeg"), file, stages)
    table = cohort.check("{stages: {0: wake, 1: n1, 2: n2, 3: n3, 4: rem, 8: unscored}}")
    assert len(table) == 128


def test_sleep_edf(cohort, data, tmp_path):
    names = dict(zip("W1234R", ["wake", "n1", "n2", "n3", "n3", "rem"], strict=True))
    zipfile.ZipFile(data / "sleep-edf/hypnograms.zip").extractall(tmp_path / "zip")
    for file in (tmp_path / "zip").rglob("*-Hypnogram.edf"):
        edf = edfio.read_edf(file)
        bouts = [(names.get(note.text[-1]), int(note.duration) // 30) for note in edf.annotations]
        stages = [stage for stage, epochs in bouts for _ in range(epochs)]
        cohort.add(f"{file.name[:7]}0-PSG", file, stages, edf.startdatetime)
    assert len(cohort.check()) == 54


def test_newcastles_remlogic_exports(cohort, data):
    for file in data.glob("newcastle/*_psg.txt"):
        lines = file.read_text().splitlines()
        header = next(at for at, line in enumerate(lines) if line.startswith("Sleep Stage\t"))
        table = pd.read_csv(file, sep="\t", skiprows=header)
        times = pd.to_timedelta(table["Time [hh:mm:ss]"])
        epochs = (times - times[0]).dt.seconds // 30
        stages = table["Event"].map(LETTERS).set_axis(epochs).reindex(range(epochs.max() + 1))
        id = file.name.removesuffix("_psg.txt")
        cohort.add(id, file, stages, datetime(2013, 6, 10) + times[0], name=f"{id}.txt")
    assert len(cohort.check()) == 28


def test_dreem_open_datasets(cohort, data):
    for file in data.glob("dod/*/*.csv"):
        cohort.add(file.stem, file, pd.read_csv(file)["scorer_2"].map(LETTERS | {"REM": "rem"}))
    assert len(cohort.check("{columns: {stage: scorer_2}}")) == 80


def test_nsrrs_tutorial_night_has_the_ahi_of_each_rule(cohort, shared):
    """Linking the file's own desaturations and arousals gives about 22, and 10 by the 4% rule."""
    file = shared / "data/sleep-annotations/profusion/learn-nsrr01.xml"
    epochs = {"wake": 477, "n1": 109, "n2": 523, "n3": 17, "rem": 238}  # as Luna counts them
    cohort.add("learn-nsrr01", file, list(Counter(epochs).elements()))
    night = cohort.check().iloc[0]
    assert (night.ahi_rule, night.ahi) == ("ahi_3a", night.ahi_3a)
    assert night.ahi_scored == pytest.approx(52.4, abs=0.05)
    assert [night.ahi_3a, night.ahi_4] == pytest.approx([22, 10], abs=1)
