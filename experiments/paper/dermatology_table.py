"""Give UCI's dermatology.data a header, and keep the columns that the paper uses."""

import argparse
from pathlib import Path

import pandas as pd

# By position in the file, counted from 1 as in dermatology.names.
COLUMNS = {
    1: "erythema",
    2: "scaling",
    3: "definite_borders",
    4: "itching",
    5: "koebner_phenomenon",
    6: "polygonal_papules",
    7: "follicular_papules",
    8: "oral_mucosal_involvement",
    9: "knee_and_elbow_involvement",
    10: "scalp_involvement",
    11: "family_history",
    34: "age",
    27: "basal_layer_damage",
    29: "saw_tooth_retes",
    21: "rete_ridge_elongation",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="dermatology.data")
    parser.add_argument("--out", type=Path, required=True, help="the CSV file to write")
    args = parser.parse_args()
    table = pd.read_csv(args.source, header=None, na_values="?", dtype="Int64")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame({name: table[n - 1] for n, name in COLUMNS.items()}).to_csv(args.out, index=False)


if __name__ == "__main__":
    main()
