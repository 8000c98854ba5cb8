"""Does `explain` find where each trait of a SIMULATED cohort was planted, and nothing in noise?

The first 480 people train, and the last 160 are explained.
"""

import numpy as np
import pandas as pd
import protocol

import sominfer as si
from sominfer.evaluation.explain.explanation import explain
from sominfer.evaluation.explain.reliance import RELIES
from sominfer.evaluation.sources import Sources

# An apnoea shows in both airflow and SpO2, and arousability in how the EEG follows it.
PLANTED = {
    ("apnoeas", "signal"): {"breathing", "spo2"},
    ("slow_waves", "signal"): {"eeg"},
    ("slow_waves", "stage"): {"n3"},
    ("slow_waves", "band"): {"delta"},
    ("spindles", "signal"): {"eeg"},
    ("spindles", "stage"): {"n2"},
    ("spindles", "band"): {"sigma"},
    ("rem_latency", "signal"): {"hypnogram"},
    ("awakenings", "signal"): {"hypnogram"},
    ("arousability", "signal"): {"eeg", "breathing"},
    ("desaturation", "signal"): {"spo2"},
}
TRAINING = 480


def main() -> None:
    args = protocol.arguments(__doc__).parse_args()
    table = pd.read_csv(args.folder / "labels.csv")
    traits, trains = list(table.columns[1:]), np.arange(len(table)) < TRAINING
    data = si.Dataset(table, args.store, id="id")

    def run(seed: int) -> protocol.Results:
        shuffled = table.sample(frac=1, random_state=seed).set_axis(table.index)
        cohorts = {"true labels": data, "shuffled labels": data.with_table(shuffled)}
        for name, cohort in cohorts.items():
            model = protocol.train(cohort.take(trains), seed, variables=traits)
            explanation = explain(model, Sources(cohort.take(~trains), None), len(table))
            explanation.save(args.out.with_suffix("") / f"{name.split()[0]}-{seed}", overwrite=True)
            shown = explanation.table[explanation.table["verdict"] == RELIES]
            first = shown[shown["rank"] == 1].set_index(["variable", "aspect"])["part"]
            right = sum(first.get(key) in parts for key, parts in PLANTED.items())
            yield name, {"planted": len(PLANTED), "ranked_first": right, "relied_on": len(shown)}

    protocol.report(run, args.seeds, args.out)


if __name__ == "__main__":
    main()
