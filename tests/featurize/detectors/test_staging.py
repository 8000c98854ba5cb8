import numpy as np
import pytest
import soxr

from sominfer.errors import SominferError
from sominfer.featurize.detectors import staging
from sominfer.featurize.scoring import Stage

UCDDB = np.array([Stage.WAKE, Stage.REM, Stage.N1, Stage.N2, Stage.N3, Stage.N3])


def test_without_yasa_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(staging, "find_spec", lambda name: None)
    with pytest.raises(SominferError, match=r"pip install yasa$"):
        staging.check_installed()


@pytest.mark.parametrize(("seconds", "uv", "usable"), [(10, 9, 1), (900, 0, 1), (900, 9, 0)])
def test_a_short_flat_or_masked_lead_is_unscored(seconds, uv, usable):
    eeg = np.random.default_rng(0).normal(0, uv, 100 * seconds).astype(np.float32)
    stages = staging.stage_night(eeg, None, None, np.full(seconds, usable, bool))
    assert stages.tolist() == [Stage.UNSCORED] * seconds


@pytest.mark.slow
def test_stages_of_a_real_night_agree_with_its_scorer_at_any_scale_and_polarity(shared):
    import edfio
    from sklearn.metrics import cohen_kappa_score

    folder = shared / "data/ucddb-eeg"
    # The file's scale to microvolts is unknown. At 100, its N3 has a usual RMS of 40 µV.
    lead = 100 * edfio.read_edf(folder / "whole-night/ucddb018.edf").signals[0].data
    scored = UCDDB[np.loadtxt(folder / "stages/ucddb018_stage.txt", int)]
    eeg = np.pad(soxr.resample(lead, 128, 100), (0, 6500)).astype(np.float32)
    usable = np.arange(eeg.size // 100) < 30 * scored.size
    stages = staging.stage_night(eeg, None, None, usable)
    assert (stages[~usable] == Stage.UNSCORED).all()
    kappa = cohen_kappa_score(scored, stages[usable][::30])
    print(f"kappa {kappa:.3f}")
    assert kappa >= 0.78
    assert (staging.stage_night(-eeg, None, None, usable) == stages).all()
    for gain in (0.1, 10):
        rescaled = staging.stage_night(gain * eeg, None, None, usable)
        assert cohen_kappa_score(scored, rescaled[usable][::30]) >= 0.78
