"""The oracle against Gaussian conditioning, scipy's orthant integrals, and the people drawn."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from sominfer.simulation.oracle import Oracle
from sominfer.simulation.people import (
    CAUSES,
    LOADINGS,
    SCORE_MEAN,
    SCORE_SD,
    SCORES,
    UNIQUE_SD,
    draw_person,
)

SIGNALS = ("eeg", "ecg", "breathing")
SEEN = {
    (): [],
    ("eeg",): ["slow_waves", "spindles"],
    SIGNALS: ["slow_waves", "spindles", "heart_rate", "apnoea"],
}
ALSO_SEEN = {
    ("spo2", "heart"): ["heart_rate", "apnoea"],
    ("waves",): ["slow_waves", "spindles"],
    ("stages", "ecg", "heart"): ["slow_waves", "heart_rate"],
    ("an input that the oracle does not know",): SEEN[SIGNALS],
}
CUTS = SCORE_MEAN + np.linspace(-6, 6, 8)


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    drawn = [draw_person(rng) for _ in range(3000)]
    return pd.DataFrame([{"age": p.age, "sex": p.sex} | p.traits | p.scores for p in drawn])


def conditioned(person, modalities, exact):
    """The scores' mean and covariance, by conditioning the joint normal of causes and scores."""
    names = [*CAUSES, *SCORES]
    mix = np.block([[np.eye(8), np.zeros((8, 8))], [LOADINGS, np.diag(UNIQUE_SD)]])
    mix[8:] *= SCORE_SD[:, None]
    mean, joint = np.r_[np.zeros(8), SCORE_MEAN], mix @ mix.T
    given = {"age": (person.age - 66) / 9, "sex": 1 if person.sex == "M" else -1}
    given |= {name: person[name] for name in [*(SEEN | ALSO_SEEN)[modalities], *exact]}
    at = [names.index(name) for name in given]
    gain = joint[8:, at] @ np.linalg.inv(joint[np.ix_(at, at)])
    return (
        SCORE_MEAN + gain @ (np.array(list(given.values())) - mean[at]),
        joint[8:, 8:] - gain @ joint[at, 8:],
    )


@pytest.mark.parametrize("modalities", SEEN | ALSO_SEEN)
def test_continuous_answers_are_those_of_gaussian_conditioning(people, modalities):
    rows = people[:20]
    hidden = np.random.default_rng(1).random((len(rows), 8)) < np.linspace(0.2, 1, 20)[:, None]
    oracle = Oracle(rows, modalities, np.full(8, np.nan))
    oracle.answer(np.full((len(rows), 8), np.nan))  # an earlier question must leave no trace
    best = oracle.answer(np.where(hidden, np.nan, rows[list(SCORES)]))
    for i, unknown in enumerate(hidden):
        mean, covariance = conditioned(rows.iloc[i], modalities, np.array(SCORES)[~unknown])
        assert best.mean[i, unknown] == pytest.approx(mean[unknown], abs=1e-3)
        assert best.sd[i, unknown] == pytest.approx(np.diag(covariance)[unknown] ** 0.5, abs=1e-3)


@pytest.mark.parametrize("modalities", SEEN)
@pytest.mark.parametrize("exact", [[], [6, 7]], ids=["binarised", "mixed"])
def test_chances_are_ratios_of_orthant_integrals(people, modalities, exact):
    rows, sided, cuts = people[:10], [1, 2, 4], CUTS.copy()
    cuts[exact] = np.nan
    scores, known = rows[list(SCORES)].to_numpy(), np.full((len(rows), 8), np.nan)
    known[:, exact], known[:, sided] = scores[:, exact], scores[:, sided] > CUTS[sided]
    best = Oracle(rows, modalities, cuts).answer(known)
    for i in range(len(rows)):
        mean, covariance = conditioned(rows.iloc[i], modalities, [SCORES[d] for d in exact])
        sign = np.where(known[i] == 0, -1, 1)

        def orthant(at, mean=mean, covariance=covariance, sign=sign):
            flipped = (covariance * np.outer(sign, sign))[np.ix_(at, at)]
            return multivariate_normal(cov=flipped, seed=0).cdf((sign * (mean - CUTS))[at])

        assert best.above[i, 0] == pytest.approx(orthant([0, *sided]) / orthant(sided), abs=0.015)


@pytest.mark.slow
def test_on_drawn_people_it_is_calibrated_and_beats_a_model_fitted_to_the_same_facts(people):
    sides = (people[list(SCORES)] > CUTS).to_numpy(float)
    facts = np.c_[people[SEEN[SIGNALS]], people.age / 9, people.sex == "M"]
    train, test = slice(0, 1000), slice(1000, None)
    oracle, chances, fitted = Oracle(people[test], SIGNALS, CUTS), [], []
    for d in range(8):
        chances.append(oracle.answer(np.where(np.arange(8) == d, np.nan, sides[test])).above[:, d])
        inputs = np.c_[facts, np.delete(sides, d, axis=1)]
        rival = LogisticRegression(max_iter=500).fit(inputs[train], sides[train, d])
        fitted.append(rival.predict_proba(inputs[test])[:, 1])
    chance, truth = np.concatenate(chances), sides[test].T.ravel()
    assert log_loss(truth, chance) < log_loss(truth, np.concatenate(fitted))
    assert pd.Series(truth - chance).groupby(chance // 0.2).mean().abs().max() < 0.03


@pytest.mark.slow
def test_intervals_cover_drawn_people_as_often_as_they_say(people):
    scores = people[list(SCORES)].to_numpy()
    known = np.where(np.arange(8) < 4, np.nan, scores)
    best = Oracle(people, SIGNALS, np.full(8, np.nan)).answer(known)
    inside = np.abs(scores - best.mean)[:, :4] < 1.645 * best.sd[:, :4]
    assert inside.mean() == pytest.approx(0.9, abs=0.012)
