"""Epilepsy from 280 s of O1 and O2 in 97 people, in five folds, beside band powers.

The day of recording all but gives this label away, so no figure here shows a sign of disease.
"""

from itertools import pairwise
from pathlib import Path

import edfio
import numpy as np
import pandas as pd
import protocol
from numpy.typing import NDArray
from protocol import Results
from scipy.signal import welch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sominfer as si

EDGES_HZ = (1, 4, 8, 13, 30, 45)


def band_powers(file: Path) -> NDArray[np.float64]:
    """Each lead's log power in five bands, as the median over 4 s pieces."""
    found = []
    for lead in edfio.read_edf(file).signals:
        rate = lead.sampling_frequency
        hz, power = welch(lead.data, rate, nperseg=int(4 * rate), average="median")
        found += [power[(hz >= low) & (hz < high)].sum() for low, high in pairwise(EDGES_HZ)]
    return np.log(found)


def main() -> None:
    args = protocol.arguments(__doc__).parse_args()
    table = pd.read_csv(args.folder / "labels.csv")
    data, truth = si.Dataset(table, args.store, id="record"), table["epilepsy"]
    features = np.array([band_powers(args.folder / f"records/{id}.edf") for id in table["record"]])

    def run(seed: int) -> Results:
        folds = list(StratifiedKFold(5, shuffle=True, random_state=seed).split(table, truth))
        logistic = make_pipeline(StandardScaler(), LogisticRegression())
        found = cross_val_predict(logistic, features, truth, cv=folds, method="predict_proba")
        yield "band powers", {"auroc": roc_auc_score(truth, found[:, 1])}
        answers = protocol.held_out(data, folds, seed, variables=["epilepsy"])
        yield "sominfer", {"auroc": protocol.auroc(table, answers, "epilepsy")}

    protocol.report(run, args.seeds, args.out)


if __name__ == "__main__":
    main()
