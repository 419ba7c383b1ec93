"""Quantizes the shared corpus with Tare and with ONNX Runtime's calibrators, one whole process after the other.

    python bench/side_by_side.py --samples DIR [--only NAME ...] [--no-judge] RUN ...

A RUN is one of RUNS below, or the name of a peer in the yardstick's peers.py. Prints a JSON line for each model and
run, then each run's geometric mean time and mean SQNR.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
YARDSTICK = ROOT.parent / "shared/yardstick"
RUNS = {
    "fast": "--fast --precision int8",
    "int8": "--precision int8",
    "auto": "",
    "share": "--int8-share 0.9",
    "fp16": "--precision fp16",
    "cpu-int8": "--target onnxruntime --precision int8",
    "cpu-auto": "--target onnxruntime",
}


def measure(run: str, model: Path, samples: Path, output: Path) -> dict[str, Any]:
    command: list[str | Path] = [sys.executable, "-B", YARDSTICK / "peers.py", run, model, samples, output]
    if run in RUNS:
        command = [ROOT / "build/tare", "quantize", model, "--data", samples, "-o", output, *RUNS[run].split()]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = round(time.perf_counter() - start, 2)
    return {"exit": os.waitstatus_to_exitcode(status), "seconds": seconds, "megabytes": usage.ru_maxrss // 1024}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--samples", type=Path, required=True, help="written there if missing")
    parser.add_argument("--only", action="append", help="a model's name")
    parser.add_argument("--no-judge", action="store_true")
    given = parser.parse_args()
    sys.path.append(str(YARDSTICK))
    from corpus import entries

    rows = []
    for name, entry in entries().items():
        if given.only and name not in given.only:
            continue
        if not (given.samples / name).exists():
            entry.write_calibration(given.samples / name)
        for run in given.runs:
            with tempfile.TemporaryDirectory() as folder:
                output = Path(folder) / "out.onnx"
                row = {"model": name, "run": run} | measure(run, entry.model, given.samples / name, output)
                if output.exists() and not given.no_judge:
                    # In a process of its own: a child's peak memory counts from its parent's.
                    judge = [sys.executable, "-B", str(YARDSTICK / "judge.py"), name, str(output)]
                    row |= json.loads(subprocess.check_output(judge + ["--cpu"] * ("cpu" in run)))
            print(json.dumps(row), flush=True)
            rows.append(row)
    for run in given.runs:
        own = [row for row in rows if row["run"] == run]
        summary = {"run": run, "seconds": round(statistics.geometric_mean(row["seconds"] for row in own), 2)}
        if all("sqnr_db" in row for row in own):
            summary["sqnr_db"] = round(statistics.mean(row["sqnr_db"] for row in own), 2)
        print(json.dumps(summary))


if __name__ == "__main__":
    main()
