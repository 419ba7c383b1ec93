"""Times each command as a whole process, from the shell and from Python. Prints a row of Markdown for each.

make python && python bench/interfaces.py MODEL.onnx SAMPLES
"""

import os
import sys
import tempfile
from pathlib import Path

from process import last_words, timed

BUILD = Path(__file__).resolve().parent.parent / "build"
# In the shell, and in Python. Later ones read what the first has written.
JOBS = {
    "quantize --fast": ("--data data -o q.onnx", "quantize(model, 'data', fast=True).save('q.onnx')"),
    "quantize": ("--data data -o full.onnx", "quantize(model, 'data').save('full.onnx')"),
    "calibrate": ("--data data -o tables", "calibrate(model, 'data', 'tables')"),
    "compare": ("q.onnx --data data", "compare(model, 'q.onnx', 'data')"),
    "check": ("", "check(model)"),
}


def cost(command: list[str | Path], folder: Path) -> str:
    row = timed(command, os.environ | {"PYTHONPATH": str(BUILD / "site")}, folder / "log", 3600)
    if row["exit"] not in (0, 1) or "Traceback" in (folder / "log").read_text():
        sys.exit(last_words((folder / "log").read_text()))
    return f"{row['cpu_seconds']:.2f} s, {row['megabytes']:,} MB"


def main() -> None:
    model, samples = (Path(word).resolve() for word in sys.argv[1:])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "data").symlink_to(samples)
        for command, (words, call) in JOBS.items():
            shell = cost([BUILD / "tare", *command.split(), model, *words.split()], folder)
            python = cost([sys.executable, "-c", f"import sys, tare; model = sys.argv[1]; tare.{call}", model], folder)
            print(f"| `{command}` | {shell} | {python} |", flush=True)


if __name__ == "__main__":
    main()
