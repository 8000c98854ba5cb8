"""Epilepsy from 280 s of O1 and O2 in 97 people, in five folds, beside band powers.

The day of recording all but gives this label away, so no figure here shows a sign of disease.
"""

import numpy as np
import pandas as pd
import peers
import protocol
from protocol import Results
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sominfer as si


def main() -> None:
    args = protocol.arguments(__doc__).parse_args()
    table = pd.read_csv(args.folder / "labels.csv")
    data, truth = si.Dataset(table, args.store, id="record"), table["epilepsy"]
    files = [args.folder / f"records/{name}.edf" for name in table["record"]]
    features = np.array([peers.band_powers(file) for file in files])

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
