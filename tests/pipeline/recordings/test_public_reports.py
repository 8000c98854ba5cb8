"""The generated cases about recordings and channels, each with a trait from a public report."""

import shlex
from subprocess import CompletedProcess

import pytest

from sominfer.cli import main

CASES = (
    "mains_hum_only vendor_somnomedics gzipped_edf night_in_two_files bids_derivatives "
    "samples_beyond_range vendor_resmed wfdb_latin1_unit"
)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES.split())
def test_a_case_has_a_right_outcome(bench, name, tmp_path, monkeypatch, capsys):
    case = getattr(bench("make_cases"), name)(tmp_path)
    monkeypatch.chdir(tmp_path)
    status = main(shlex.split(case.command)[1:])
    done = CompletedProcess(case.command, status, *capsys.readouterr())
    holds = bench("run_cases").holds
    assert any(all(holds(*pair, done, tmp_path) for pair in way.items()) for way in case.right)
