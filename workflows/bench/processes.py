"""Time a command in new processes, and watch their memory from outside."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

DASKREC = [sys.executable, "-m", "daskrec"]


class Measured(NamedTuple):
    seconds: float
    peak: int  # resident bytes over all the processes
    largest_child: int  # of any one process that the command started
    cpu_seconds: float
    scratch: int  # the most bytes in its scratch folder
    stdout: str
    stderr: str


def measured(command: Sequence[Any], scratch: Path | None = None, **options: Any) -> Measured:
    cpu_before = _cpu_of_children()
    most_scratch = 0
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        began, peak, largest = time.perf_counter(), 0, 0
        process = psutil.Popen(list(map(str, command)), stdout=out, stderr=err, **options)
        family, listed = [process], 0.0
        while process.poll() is None:
            with suppress(psutil.Error):
                if time.perf_counter() - listed > 0.5:
                    family, listed = [process, *process.children(recursive=True)], time.perf_counter()
                    most_scratch = max(most_scratch, folder_bytes(scratch) if scratch else 0)
                sizes = [member.memory_info().rss for member in family]
                peak, largest = max(peak, sum(sizes)), max([largest, *sizes[1:]])
            time.sleep(0.02)
        seconds = time.perf_counter() - began
        out.seek(0)
        err.seek(0)
        result = Measured(seconds, peak, largest, _cpu_of_children() - cpu_before, most_scratch, out.read(), err.read())
    if process.returncode:
        print(result.stderr, file=sys.stderr)
        raise subprocess.CalledProcessError(process.returncode, list(map(str, command)))
    return result


def _cpu_of_children() -> float:
    times = psutil.Process().cpu_times()
    return times.children_user + times.children_system


def folder_bytes(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size if path.is_file() else 0
    return total
