"""The folder that `sominfer qc` writes."""

import base64
from collections.abc import Sequence
from pathlib import Path

from sominfer.files import FolderKind, Written

PAGE, TABLE = "qc.html", "qc.csv"


def qc_folder(nights: Sequence[str]) -> FolderKind:
    names = (PAGE, TABLE, *(f"{night}.png" for night in nights))
    return FolderKind("a quality page", names, _files_of_page, shares=True, accumulates=True)


def _files_of_page(folder: Path) -> Written:
    """Release 0.1 left no list of its files. Its page holds a copy of each of its pictures."""
    page = (folder / PAGE).read_bytes() if (folder / PAGE).is_file() else b""
    if b'<link rel="icon" href="data:,">\n<title>Quality of ' not in page.replace(b"\r", b""):
        return {}
    pictures = [file for file in folder.glob("*.png") if file.is_file() and file.stat().st_size]
    names = [file.name for file in pictures if base64.b64encode(file.read_bytes()) in page]
    if (folder / TABLE).is_file() and (folder / TABLE).read_bytes().startswith(b"id,status,flags,"):
        names.append(TABLE)
    return dict.fromkeys([PAGE, *names])
