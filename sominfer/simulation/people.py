"""The simulated cohort's people: a linear-Gaussian model of eight scores and four signal traits.

    standardised scores = LOADINGS @ causes + UNIQUE_SD * noise

Causes and noise are independent with mean 0 and variance 1. The traits shape the signals. The
two hidden causes do not, so only other scores reveal them.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

TRAITS = ("slow_waves", "spindles", "heart_rate", "apnoea")
CAUSES = (*TRAITS, "age", "sex", "hidden_physical", "hidden_mental")

# In the order of the SF-36 scales in Wang et al. (2019): mean, deviation, then CAUSES.
_TABLE = {
    "physical_function": (58, 12, 0.15, 0.00, -0.50, -0.25, -0.20, 0.05, 0.60, 0.10),
    "physical_role": (54, 13, 0.30, 0.00, 0.00, -0.45, -0.15, 0.05, 0.65, 0.15),
    "general_health": (55, 12, 0.00, 0.30, -0.45, -0.15, -0.10, 0.00, 0.55, 0.35),
    "emotional_role": (57, 12, 0.00, 0.55, 0.00, -0.15, 0.00, 0.10, 0.15, 0.65),
    "energy": (50, 13, 0.40, 0.00, 0.00, -0.45, -0.05, 0.10, 0.35, 0.50),
    "emotional_wellbeing": (58, 12, 0.15, 0.45, -0.30, 0.00, 0.10, 0.10, 0.05, 0.68),
    "social_function": (56, 12, 0.45, 0.10, -0.30, 0.00, 0.00, 0.00, 0.30, 0.60),
    "pain": (52, 13, 0.50, 0.25, 0.00, 0.00, -0.10, 0.10, 0.62, 0.15),
}
SCORES = tuple(_TABLE)
SCORE_MEAN, SCORE_SD = np.array(list(_TABLE.values()))[:, :2].T
LOADINGS = np.array(list(_TABLE.values()))[:, 2:]
UNIQUE_SD = np.sqrt(1 - np.square(LOADINGS).sum(axis=1))

AGE_MEAN, AGE_SD = 66, 9
SITES = ("A", "B", "C")


@dataclass(frozen=True)
class Person:
    """`traits` are standard normal, and `scores` run from 0 to 100."""

    sex: str
    age: int
    site: str
    traits: dict[str, float]
    scores: dict[str, float]


def demographic_causes(age: ArrayLike, sex: ArrayLike) -> dict[str, NDArray[np.float64]]:
    return {
        "age": (np.asarray(age, float) - AGE_MEAN) / AGE_SD,
        "sex": np.where(np.asarray(sex) == "M", 1.0, -1.0),
    }


def draw_person(rng: np.random.Generator) -> Person:
    sex, site = str(rng.choice(["F", "M"])), str(rng.choice(SITES))
    age = int(np.clip(round(rng.normal(AGE_MEAN, AGE_SD)), 40, 90))
    causes = {name: rng.normal() for name in CAUSES} | demographic_causes(age, sex)
    standard = LOADINGS @ np.array(list(causes.values())) + rng.normal(0, UNIQUE_SD)
    scores = np.clip(SCORE_MEAN + SCORE_SD * standard, 0, 100).round(1)
    traits = {name: float(causes[name]) for name in TRAITS}
    return Person(sex, age, site, traits, dict(zip(SCORES, scores.tolist(), strict=True)))
