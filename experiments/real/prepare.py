"""Lay out a public cohort as the stages read it: OUT/records and OUT/labels.csv.

    python experiments/real/prepare.py ptbxl DOWNLOAD data/ptbxl
    python experiments/real/prepare.py apnea-ecg DOWNLOAD data/apnea-ecg-beats
    python experiments/real/prepare.py epilepsy DOWNLOAD data/epilepsy-guinea-bissau

DOWNLOAD is the publisher's folder, unpacked.
"""

import argparse
import ast
import re
import shutil
from pathlib import Path

import edfio
import pandas as pd
import wfdb

PTBXL_IDS = Path(__file__).with_name("ptbxl_ids.txt")
PTBXL_CLASSES = ("NORM", "MI", "STTC", "CD", "HYP")
EMOTIV_HZ, EPILEPSY_SECONDS = 128, 280


def ptbxl(download: Path, records: Path) -> pd.DataFrame:
    """Leads I and II, at 500 Hz, of the records in ptbxl_ids.txt."""
    table = pd.read_csv(download / "ptbxl_database.csv")
    table = table[table["ecg_id"].isin(map(int, PTBXL_IDS.read_text().split()))]
    for name in table["filename_hr"]:
        record = wfdb.rdrecord(str(download / name), channel_names=["I", "II"], physical=False)
        record.wrsamp(write_dir=str(records))

    classes = pd.read_csv(download / "scp_statements.csv", index_col=0)["diagnostic_class"]
    codes = table["scp_codes"].map(ast.literal_eval)
    labels = table[["patient_id", "age", "sex", "height", "weight", "site", "device", "strat_fold"]]
    labels = labels.astype({"patient_id": int})
    labels.insert(0, "record", [Path(name).name for name in table["filename_hr"]])
    for name in PTBXL_CLASSES:
        labels[name] = [int(any(classes[code] == name for code in row)) for row in codes]
    labels["AFIB"] = [int("AFIB" in row) for row in codes]
    return labels


def apnea_ecg(download: Path, records: Path) -> pd.DataFrame:
    """All 70 nights' beats. Equal age, sex, height and weight are taken for one person."""
    lines = (download / "additional-information.txt").read_text().splitlines()
    rows = [line.split() for line in lines if re.match(r"[abcx]\d\d\s", line)]
    facts = ["age", "sex", "height", "weight"]
    labels = pd.DataFrame([(row[0], *row[7:]) for row in rows], columns=["record", "AHI", *facts])
    people = labels.groupby(facts, sort=False).ngroup() + 1
    labels["person"] = [f"p{number:02}" for number in people]
    for name in labels["record"]:
        for file in download.glob(f"{name}.*"):
            if file.suffix in (".hea", ".qrs", ".apn"):
                shutil.copy(file, records)
    return labels


def epilepsy(download: Path, records: Path) -> pd.DataFrame:
    """The first 280 s of O1 and O2 of the 97 people in Guinea-Bissau."""
    table = pd.read_csv(download / "metadata_guineabissau.csv")
    labels = pd.DataFrame({"record": [f"gb{number:03}" for number in table["subject.id"]]})
    labels["epilepsy"] = (table["Group"].str.lower() == "epilepsy").astype(int)
    for number, name in zip(table["subject.id"], labels["record"], strict=True):
        file = download / f"EEGs_Guinea-Bissau/signal-{number}.csv.gz"
        samples = pd.read_csv(file, nrows=EMOTIV_HZ * EPILEPSY_SECONDS)
        leads = [
            edfio.EdfSignal(
                samples[lead].to_numpy(float),
                EMOTIV_HZ,
                label=f"EEG {lead}",
                physical_dimension="uV",
                physical_range=(0, 8420),
                digital_range=(0, 16419),  # the headset's own steps of 1/1.95 µV
            )
            for lead in ("O1", "O2")
        ]
        edfio.Edf(leads).write(records / f"{name}.edf")
    return labels


COHORTS = {"ptbxl": ptbxl, "apnea-ecg": apnea_ecg, "epilepsy": epilepsy}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cohort", choices=COHORTS)
    parser.add_argument("download", type=Path)
    parser.add_argument("out", type=Path, help="a new folder")
    args = parser.parse_args()
    if args.out.exists():
        parser.error(f"{args.out} already exists. Name a new folder.")
    (args.out / "records").mkdir(parents=True)
    labels = COHORTS[args.cohort](args.download, args.out / "records")
    labels.to_csv(args.out / "labels.csv", index=False)
    print(f"{args.out}: {len(labels):,} records")


if __name__ == "__main__":
    main()
