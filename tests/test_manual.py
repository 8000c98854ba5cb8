"""Each page's examples, run in order in a small demo study.

A block whose first line is "# FILE" is written to that file. Other `sh` and `python` blocks are
run. `console` blocks need a cluster, a download or an installer, and are not.
"""

import os
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from demo_study import demo_study, own_study, repro_here, study_environment  # noqa: F401

from sominfer.cli import main
from sominfer.training.settings import Training

# ruff: noqa: F811

# On one worker, so that the other does not wait while the study is built.
pytestmark = pytest.mark.xdist_group("demo")

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# What stops this test from running a command in its own process, which saves importing torch.
NEEDS_A_SHELL = re.compile(r"[|>$*]|--devices")


def blocks(page, languages="sh|python|yaml"):
    return re.findall(rf"^```({languages})\n(.*?)^```", page.read_text(), re.M | re.S)


def shell(command, **more):
    done = subprocess.run(
        ["bash", "-ec", command], env=study_environment() | more, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sominfer.errors.SominferWarning")
@pytest.mark.parametrize("page", [p for p in PAGES[1:] if blocks(p)], ids=lambda page: page.stem)
def test_the_examples_run(page, demo_study, own_study, monkeypatch, request):
    settled = Training.settled

    def hurried(*given):
        return replace(settled(*given), epochs=given[0].epochs or 2)

    monkeypatch.setattr(Training, "settled", hurried)
    monkeypatch.setenv("SOMINFER_WORKERS", "1")
    monkeypatch.chdir(own_study)
    monkeypatch.syspath_prepend(own_study)
    if page.stem == "real-cohorts":
        Path("data/bidmc").mkdir(parents=True)
        published = request.getfixturevalue("shared") / "data/bidmc"
        for header in published.glob("*.hea"):
            shutil.copyfile(header, Path("data/bidmc", header.name))
    names = {}
    for language, code in blocks(page):
        if file := re.match(r"# (\S+\.(?:yaml|py))\n", code):
            Path(file[1]).write_text(code)
        elif language == "python":
            exec(code, names)
        else:
            assert language == "sh", "a yaml block must name its file"
            for line in code.replace("\\\n", "").splitlines():
                program, *arguments = shlex.split(line)
                if program == "cd":
                    os.chdir(*arguments)
                elif line.startswith("dvc repro"):
                    repro_here(Path.cwd(), *arguments[1:])
                elif program != "sominfer" or NEEDS_A_SHELL.search(line):
                    shell(line)
                else:
                    assert main(arguments) == 0, line
                    if "--demo" in arguments:  # the same study, with 40 people and not 1,000
                        shutil.copytree(demo_study, arguments[1], dirs_exist_ok=True)
    if page.stem == "real-cohorts":
        made, given = (folder / "subjects.csv" for folder in (Path("data/bidmc"), published))
        assert made.read_text().split() == given.read_text().split()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            heads = re.findall(r"^#+ (.+)", file.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in heads]
