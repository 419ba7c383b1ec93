"""Times one whole process, with its children."""

import os
import resource
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any


def last_words(text: str) -> str:
    """The line that names the error, or else the last."""
    lines = [line.strip() for line in text.splitlines() if line.strip()] or [""]
    return next((line for line in reversed(lines) if "Error" in line or "Exception" in line), lines[-1])[:200]


def timed(command: Sequence[str | Path], variables: dict[str, str], log: Path, limit: int) -> dict[str, Any]:
    """Runs in the log's folder, where peers leave their litter. A run that is cut off gets `limit` in its row.

    That is processor time, so that a busy machine cuts off no more runs than an idle one.
    """
    start = time.perf_counter()
    with log.open("w") as file:
        process = subprocess.Popen(command, env=variables, cwd=log.parent, stdout=file, stderr=file, process_group=0)

    resource.prlimit(process.pid, resource.RLIMIT_CORE, (0, 0))
    resource.prlimit(process.pid, resource.RLIMIT_CPU, (limit, resource.RLIM_INFINITY))
    # Some peers keep every tensor of every sample. They are to fail, and not take the machine with them.
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") * 2 // 3
    resource.prlimit(process.pid, resource.RLIMIT_DATA, (memory, memory))

    def stop() -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    timer = threading.Timer(20 * limit, stop)  # for one that hangs
    timer.start()
    try:
        _, status, usage = os.wait4(process.pid, 0)
    finally:
        timer.cancel()
        stop()
    seconds, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
    row: dict[str, Any] = {
        "exit": process.returncode,
        "seconds": round(seconds, 2),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 2),
        "megabytes": usage.ru_maxrss // 1024,
    }
    if process.returncode == -signal.SIGXCPU or seconds >= 20 * limit:
        row |= {"limit": limit, "problem": f"not done after {limit} CPU seconds"}
    return row
