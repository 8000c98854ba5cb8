"""Time `sominfer check` as a user runs it, on short simulated recordings with a label table.

python benchmarks/check.py [--files 500 5000]
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sominfer.simulation.write import simulate

TARGET_FILES_PER_S = 500
_RECORDS = slice(236, 244)
_HEADER_BYTES = slice(184, 192)


def write_cohort(folder: Path, files: int, models: list[Path]) -> None:
    """Files of 5 records. Each has a physical range of its own, so no two headers are alike."""
    folder.mkdir()
    wholes = [model.read_bytes() for model in models]
    for number in range(files):
        whole = wholes[number % len(wholes)]
        start, records = int(whole[_HEADER_BYTES]), int(whole[_RECORDS])
        content = bytearray(whole[: start + 5 * (len(whole) - start) // records])
        content[_RECORDS] = b"5".ljust(8)
        first_maximum = 256 + (start // 256 - 1) * 112
        content[first_maximum : first_maximum + 8] = f"{101 + number:<8}".encode()
        (folder / f"night-{200_000 + number}.edf").write_bytes(content)
    rows = (f"{200_000 + number},{20 + number % 60}\n" for number in range(files))
    (folder / "labels.csv").write_text("id,age\n" + "".join(rows))


def time_check(folder: Path, files: int) -> tuple[float, float]:
    """Wall and CPU seconds of the whole command, Python's start included."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    command = [sys.executable, "-m", "sominfer", "check", str(folder)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    wall_s, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    if f"matched: {files:,} recordings" not in output:
        raise SystemExit(f"check did not match every recording:\n{output}")
    return wall_s, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, nargs="+", default=[500, 5000])
    sizes = sorted(parser.parse_args().files)
    with tempfile.TemporaryDirectory() as scratch:
        simulate(Path(scratch, "models"), people=12, minutes=2)
        models = sorted(Path(scratch, "models/edf").glob("*.edf"))
        print("files  wall s  CPU s  files a second (median of 3, files in the page cache)")
        for files in sizes:
            write_cohort(folder := Path(scratch, str(files)), files, models)
            wall_s, cpu_s = sorted(time_check(folder, files) for _ in range(3))[1]
            print(f"{files:5}  {wall_s:6.2f}  {cpu_s:5.2f}  {files / wall_s:14.0f}")
    return int(files / wall_s < TARGET_FILES_PER_S)


if __name__ == "__main__":
    sys.exit(main())
