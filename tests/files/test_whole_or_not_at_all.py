"""Writing a folder: only its own files are replaced, and all of them or none."""

import errno
import itertools
import json
import os
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

from sominfer.errors import SominferError
from sominfer.files import WRITTEN, FolderKind, current, replacing, replacing_folder

KIND = FolderKind("a result", ("a.txt",))
OLD = {"a.txt": "old", "deep/b.txt": "old", "gone.txt": "old"}
NEW = {"a.txt": "new", "deep/b.txt": "new", "added.txt": "new"}


def write(folder, files, kind=KIND):
    with replacing_folder(folder, kind, overwrite=True) as draft:
        for name, text in files.items():
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_text(text)


def visible(folder):
    files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*.txt")}
    return {name: file.read_text() for name, file in files.items() if not name.startswith(".")}


def test_outdated_files_go_and_the_users_stay(tmp_path):
    write(tmp_path, OLD)
    (tmp_path / "deep/mine.txt").write_text("mine")
    write(tmp_path, NEW)
    assert visible(tmp_path) == NEW | {"deep/mine.txt": "mine"}


def test_a_users_file_under_a_name_that_is_needed_stops_all_of_it(tmp_path):
    write(tmp_path, OLD)
    (tmp_path / "added.txt").write_text("mine")
    with pytest.raises(SominferError, match=r"added\.txt: was not written by this command"):
        write(tmp_path, NEW)
    assert visible(tmp_path) == OLD | {"added.txt": "mine"}


@pytest.mark.parametrize("overwrite", [False, True])
def test_of_two_saves_at_once_neither_harms_the_others_draft(tmp_path, overwrite):
    refused = nullcontext() if overwrite else pytest.raises(SominferError, match="already exists")
    with refused, replacing_folder(tmp_path, KIND, overwrite) as draft:
        (draft / "a.txt").write_text("slow")
        write(tmp_path, OLD)
        assert (draft / "a.txt").read_text() == "slow"
    assert visible(tmp_path) == ({"a.txt": "slow"} if overwrite else OLD)


def test_a_full_disk_names_the_output(tmp_path):
    with (
        pytest.raises(OSError, match=r"answers\.csv") as raised,
        replacing(tmp_path / "answers.csv"),
    ):
        Path("/dev/full").write_text("answers")
    assert raised.value.errno == errno.ENOSPC


def test_a_failed_write_leaves_what_was_there(tmp_path):
    write(tmp_path, OLD)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(OSError), replacing_folder(tmp_path, KIND, True) as draft:
        (draft / "a.txt").write_text("new")
        raise OSError("No space left on device")
    with pytest.raises(OSError), replacing(tmp_path / "a.txt") as draft:
        draft.write_text("ne")
        raise OSError("No space left on device")
    assert visible(tmp_path) == OLD
    assert sorted(tmp_path.rglob("*")) == before


def test_a_kill_at_any_step_leaves_one_whole_output(tmp_path, killed_at):
    for step in itertools.count():
        folder = tmp_path / str(step)
        write(folder, OLD)
        was_killed = killed_at(step, write, folder, NEW)
        assert len(set(visible(folder).values())) <= 1
        found = {name: current(folder, name).read_text() for name in OLD.keys() & NEW.keys()}
        assert len(set(found.values())) == 1
        write(folder, {"a.txt": "last"})
        assert sorted(file.name for file in folder.rglob("*") if file.is_file()) == [
            WRITTEN,
            "a.txt",
        ]
        if not was_killed:
            break
    assert step > 8


def test_a_folder_that_dvc_has_emptied_is_written_again(tmp_path):
    write(tmp_path, OLD)
    for file in [*tmp_path.rglob("*.txt"), tmp_path / WRITTEN]:
        file.unlink()
    write(tmp_path, NEW)
    assert visible(tmp_path) == NEW


def test_nothing_outside_the_folder_is_touched(tmp_path):
    folder, theirs = tmp_path / "out", tmp_path / "theirs"
    write(folder, OLD)
    shutil.move(folder / "deep", theirs)
    listed = {"kind": KIND.noun, "files": {"../theirs/b.txt": None, str(theirs / "b.txt"): None}}
    (folder / "a.txt").unlink()
    (folder / WRITTEN).write_text(json.dumps(listed))
    write(folder, {"a.txt": "new"})
    (folder / "deep").symlink_to(theirs)
    with pytest.raises(SominferError, match="is a link out of"):
        write(folder, NEW)
    assert visible(theirs) == {"b.txt": "old"}


def test_another_commands_folder_is_refused(tmp_path):
    write(tmp_path, OLD)
    with pytest.raises(SominferError, match="is not a page"):
        write(tmp_path, {"page.txt": "new"}, FolderKind("a page", ()))


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with replacing(tmp_path / "pipe") as draft:
        draft.write_text("answers")
    assert os.read(reader, 100) == b"answers"
    os.close(reader)
