import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sominfer as si
from sominfer.featurize.night import Night
from sominfer.training.feed.dataset import augment
from sominfer.training.feed.sampler import Steps, share
from sominfer.training.settings import Training
from sominfer.training.splits import Split, hold_out, person_folds, set_test_aside

lengths = st.lists(st.integers(0, 45_448), min_size=1, max_size=300).map(np.array)
people = st.lists(st.integers(0, 40), min_size=2, max_size=120).map(np.array)


@given(lengths, st.integers(1, 9), st.integers(1000, 200_000), st.integers(0, 9))
def test_an_epoch_holds_each_row_once_within_both_limits(seconds, most, budget, epoch):
    sampler = Steps(np.arange(len(seconds)), seconds, most, budget, seed=1)
    for steps in (sampler.shuffled(epoch), sampler.in_order()):
        assert sorted(np.concatenate(steps)) == list(range(len(seconds)))
        for step in steps:
            assert 1 <= len(step) <= most
            assert len(step) == 1 or len(step) * seconds[step].max() <= budget


@given(st.integers(1, 70), st.integers(1, 9), st.integers(1, 4))
def test_ranks_share_a_step_evenly_in_equal_numbers_of_pieces(rows, ranks, pieces):
    shares = [share(np.arange(rows), rank, ranks, pieces) for rank in range(ranks)]
    assert {len(own) for own in shares} == {pieces}
    assert sorted(np.concatenate([piece for own in shares for piece in own])) == list(range(rows))
    assert np.ptp([sum(map(len, own)) for own in shares]) <= 1


def test_padding_is_under_two_percent_and_steps_change_with_the_epoch():
    seconds = np.random.default_rng(0).normal(28_800, 3600, 2651).clip(7278, 45_448).astype(int)
    sampler = Steps(np.arange(2651), seconds, 32, 3600 * Training().hours_per_step, seed=0)
    first, second = sampler.shuffled(0), sampler.shuffled(1)
    assert seconds.sum() / sum(len(step) * seconds[step].max() for step in first) > 0.98
    assert not {frozenset(step) for step in first} & {frozenset(step) for step in second}


@given(people, st.floats(0.01, 0.9), st.integers(0, 99))
def test_no_person_is_on_both_sides_whatever_the_order_of_rows(people, share, seed):
    kept, held = hold_out(people, share, seed, "test")
    assert sorted([*kept, *held]) == list(range(len(people)))
    assert len(kept) and not set(people[kept]) & set(people[held])
    assert abs(len(set(people[held])) - share * len(set(people))) <= 1
    assert set(people[::-1][hold_out(people[::-1], share, seed, "test")[1]]) == set(people[held])


def test_folds_test_each_row_once_and_repeats_differ():
    people = np.arange(60) // 3
    folds = person_folds(people, 4, seed=0)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(60))
    assert all(not set(people[train]) & set(people[test]) for train, test in folds)
    assert set(folds[0][1]) != set(person_folds(people, 4, seed=0, repeat=1)[0][1])
    with pytest.raises(si.SominferError, match="20 people cannot make 21 folds"):
        person_folds(people, 21, seed=0)


def test_a_held_out_cohort_takes_its_people_with_it():
    table = pd.DataFrame({"cohort": list("aaabb"), "who": list("pqrrs")})
    data = si.Dataset(table, person="who")
    kept, test = set_test_aside(data, Split(test_cohorts=("b",)), seed=0)
    assert (list(kept), list(test)) == ([0, 1], [3, 4])
    with pytest.raises(si.SominferError, match='no cohort "c"'):
        set_test_aside(data, Split(test_cohorts=("c",)), seed=0)
    with pytest.raises(si.SominferError, match="leaves nobody"):
        set_test_aside(data, Split(test_cohorts=("a", "b")), seed=0)


def test_a_crop_keeps_the_modalities_aligned_and_dropout_leaves_one():
    clock = np.arange(200, dtype=np.float16)[None]
    masks = {"eeg": clock % 2 == 0, "breathing": clock % 2 == 0}
    night = Night(200, {"eeg": clock, "breathing": clock.repeat(10, axis=1)}, masks)
    settings = Training(crop_seconds=60, modality_dropout=0.5)
    seen = [augment(night, settings, np.random.default_rng(seed)) for seed in range(40)]
    assert {"+".join(sorted(one.signals)) for one in seen} == {"eeg", "breathing", "breathing+eeg"}
    for one in (one for one in seen if len(one.signals) == 2):
        assert one.signals["eeg"].shape == (1, 60)
        assert np.array_equal(one.signals["eeg"].repeat(10, axis=1), one.signals["breathing"])
        assert np.array_equal(one.masks["breathing"], one.signals["eeg"] % 2 == 0)
