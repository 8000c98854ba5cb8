"""A reader for each format of stages and events, and the choice between them."""

from pathlib import Path

from sominfer.pipeline.annotations.formats import edf, luna, table, text, wfdb, xml
from sominfer.pipeline.annotations.marks import (
    AGAIN,
    Mark,
    Marks,
    NightHeader,
    Unusable,
    check_size,
    read_text,
)
from sominfer.pipeline.annotations.settings import Annotations
from sominfer.pipeline.recordings import edf_header

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1")
_SNIFFED = 50_000


def read_marks(path: Path, night: NightHeader, settings: Annotations, used: list[Path]) -> Marks:
    """Any other file that the result depends on is added to `used`."""
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        start = file.read(256)
    if not start:
        raise Unusable(f"the file is empty. {AGAIN}")
    if edf_header.is_edf(start) and (b"\n" not in start or suffix == ".edf"):
        return edf.read_edf(path, night)
    if suffix in (".edf", ".bdf"):
        raise Unusable(f"not an EDF or BDF file. {AGAIN}")
    if suffix in (".xml", ".rml") or start.startswith(b"<?xml"):
        return xml.read_xml(path, night)
    # A .hyp is as often text, which has no NUL.
    if suffix in wfdb.SUFFIXES and (b"\0" in start or not start.isascii()):
        return wfdb.read_wfdb(path, night, used)
    if start.startswith(_WORKBOOKS) or settings.columns.id:
        return table.read_table(path, night, settings)
    content = read_text(path, settings.encoding)
    check_size(marks=content.count("\n"))
    head = content[:_SNIFFED]
    if suffix == ".annot" or luna.has_annot_header(head):
        return luna.read_annot(content, night, settings)
    if suffix == ".eannot":
        return luna.read_list(content, night, settings)
    if suffix == ".json":
        return text.read_json(content, settings)
    if path.name.lower().endswith("_events.tsv"):
        return table.read_bids(path, night, settings, used)
    if reader := text.reader_of(head):
        return reader(content, night, settings)
    if _is_delimited(head):
        return table.read_table(path, night, settings)
    return luna.read_list(content, night, settings)


def _is_delimited(head: str) -> bool:
    """A title may hold a comma. A table has one on most lines."""
    lines = [line.strip(" \t,;|") for line in head.splitlines() if not line.startswith("#")]
    filled = [line for line in lines if line]
    delimited = [line for line in filled if set(line) & set("\t,;|")]
    return 2 * len(delimited) >= len(filled)


def read_embedded(night: NightHeader, used: list[Path]) -> Marks:
    """The recording's files are one source: each may hold a piece, or repeat the others."""
    marks = [Mark(float(onset), float(lasts), str(label)) for onset, lasts, label in night.notes]
    for path, offset_s in night.own:
        if path.suffix.lower() not in edf_header.SUFFIXES:
            continue
        if found := edf.read_embedded(path, offset_s):
            seen = set(marks)
            marks += [mark for mark in found if mark not in seen]
            used.append(path)
    return Marks(marks, for_events=False)
