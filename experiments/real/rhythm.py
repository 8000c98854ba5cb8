"""AHI from 70 whole nights of real beat times under a drawn ECG, in five folds by person."""

import numpy as np
import pandas as pd
import peers
import protocol
from protocol import Results, Scores
from scipy.stats import spearmanr
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sominfer as si


def main() -> None:
    args = protocol.arguments(__doc__).parse_args()
    table = pd.read_csv(args.folder / "labels.csv")
    data = si.Dataset(table, args.store, id="record", person="person")
    records = [args.folder / "records" / name for name in table["record"]]
    features = np.array([peers.rhythm_features(record) for record in records])

    def scores(ahi: pd.Series) -> Scores:
        return {"spearman": spearmanr(ahi, table["AHI"])[0], "mae": abs(ahi - table["AHI"]).mean()}

    def run(seed: int) -> Results:
        splitter = GroupKFold(5, shuffle=True, random_state=seed)
        folds = list(splitter.split(table, groups=table["person"]))
        ridge = make_pipeline(StandardScaler(), RidgeCV(np.logspace(0, 3, 7)))
        yield "the peer", scores(cross_val_predict(ridge, features, table["AHI"], cv=folds))
        answers = protocol.held_out(data, folds, seed, variables=["AHI"])
        covered = protocol.coverage(table, answers, ["AHI"])
        yield "sominfer", scores(answers["AHI"]) | {"coverage": covered}

    protocol.report(run, args.seeds, args.out)


if __name__ == "__main__":
    main()
