"""Runs Tare and its peers on the same models and samples, one whole process after the other.

    python bench/side_by_side.py --samples DIR [--only NAME ...] [--no-judge] RUN ...
    python bench/side_by_side.py --samples DIR --work DIR --rows FILE --large --table all

Prints a JSON line for each model and run, then each run's geometric mean time and mean SQNR. It needs the corpus and
the judge in ../shared. A run with "cpu" in its name is judged on ONNX Runtime's integer kernels, and any other as
written, with FP16 rounded. `compare` and `polygraphy` compare the model with the result of ort-trt-minmax.
Latency is always ONNX Runtime's on one thread, which says nothing about a GPU.
"""

import argparse
import json
import multiprocessing
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from environments import python_with, variables
from process import last_words, timed
from table import Row, tables

BENCH = Path(__file__).resolve().parent
TARE, YARDSTICK = BENCH.parent / "build/tare", BENCH.parent.parent / "shared/yardstick"
OWN = {
    "fast": "--fast --precision int8",
    "int8": "--precision int8",
    "auto": "",
    "share": "--int8-share 0.9",
    "fp16": "--precision fp16",
    "fp16-fast": "--fast --precision fp16",
    "cpu-int8": "--target onnxruntime --precision int8",
    "cpu-auto": "--target onnxruntime",
}
IN_YARDSTICK = [f"ort-{form}-{method}" for form in ("trt", "cpu") for method in ("minmax", "entropy", "percentile")]
IN_YARDSTICK += ["nncf-cpu"]
IN_PEER_RUNS = ["nncf-cpu-transformer", "nncf-cpu-control", "modelopt-max", "modelopt-entropy", "modelopt-fp16"]
IN_PEER_RUNS += ["aimet-int8", "aimet-adaround", "aimet-sensitivity", "quark-int8", "quark-adaround"]
IN_PEER_RUNS += ["occ-fp16", "occ-fp16-search"]
COMPARING = ["compare", "polygraphy"]
RUNS = [*OWN, *IN_YARDSTICK, *IN_PEER_RUNS, *COMPARING]
LARGE = ["resnet50", "vit_b16", "detr", "bert_base", "whisper_tiny_encoder"]
COMPARED_SAMPLES = 8  # Polygraphy keeps every tensor of every sample


def scoring(function: str, *arguments: Any) -> Any:
    sys.dont_write_bytecode = True
    sys.path.append(str(YARDSTICK))
    return getattr(import_module("scoring"), function)(*arguments)


def with_yardstick(python: Path) -> dict[str, str]:
    return variables(python) | {"PYTHONPATH": str(YARDSTICK)}


@dataclass
class Subject:
    name: str
    model: Path
    samples: Path


@dataclass
class Bench:
    given: argparse.Namespace
    worker: Executor

    def python(self, run: str) -> tuple[Path, str]:
        if run in OWN or run == "compare":
            return Path(sys.executable), ""
        return python_with(run.split("-")[0], self.given.work and self.given.work / "envs")

    def subject(self, name: str) -> Subject:
        if name not in LARGE:
            samples = self.given.samples / name
            return Subject(name, self.worker.submit(scoring, "corpus_model", name, samples).result(), samples)
        folder = self.given.samples / name
        if not (folder / "model.onnx").exists():
            python = self.python("export")[0]
            export = [python, BENCH / "export_models.py", name, folder]
            subprocess.run(export, check=True, capture_output=True, text=True, env=with_yardstick(python))
        return Subject(name, folder / "model.onnx", folder / "fit")

    def command(self, run: str, subject: Subject, output: Path) -> list[str | Path]:
        if run in OWN:
            return [TARE, "quantize", subject.model, "--data", subject.samples, "-o", output, *OWN[run].split()]
        if run in COMPARING:
            return self.comparing(run, subject, output.parent)
        script = YARDSTICK / "peers.py" if run in IN_YARDSTICK else BENCH / "peer_runs.py"
        model = self.worker.submit(scoring, "without_upsample", subject.model, output.parent).result()
        return [self.python(run)[0], script, run, model, subject.samples, output]

    def comparing(self, run: str, subject: Subject, folder: Path) -> list[str | Path]:
        few, other = Subject(subject.name, subject.model, folder / "few"), folder / "other.onnx"
        few.samples.mkdir()
        for path in sorted(subject.samples.glob("*.npz"))[:COMPARED_SAMPLES]:
            shutil.copy(path, few.samples)
        subprocess.run(self.command("ort-trt-minmax", few, other), check=True, capture_output=True, text=True)
        if run == "compare":
            return [TARE, "compare", few.model, other, "--data", few.samples]
        return [self.python(run)[0], BENCH / "polygraphy_run.py", few.model, other, few.samples]

    def measure(self, run: str, subject: Subject) -> Row:
        with tempfile.TemporaryDirectory() as folder:
            output, log, (python, version) = Path(folder) / "out.onnx", Path(folder) / "log", self.python(run)
            row = timed(self.command(run, subject, output), with_yardstick(python), log, self.given.limit)
            if version:
                row["version"] = version
            if row["exit"] != 0 if run in COMPARING else not output.exists():
                row.setdefault("problem", last_words(log.read_text(errors="replace")) or f"exit {row['exit']}")
            if output.exists() and "problem" not in row and not self.given.no_judge:
                row |= self.worker.submit(scoring, "score", subject.name, subject.model, output, "cpu" in run).result()
            if self.given.work:
                (self.given.work / "logs").mkdir(parents=True, exist_ok=True)
                shutil.copy(log, self.given.work / f"logs/{subject.name}.{run}.txt")
        return row

    def is_done(self, row: Row | None) -> bool:
        if (
            row is None
            or self.given.again
            or "exit" not in row
            or row.get("limit", self.given.limit) < self.given.limit
        ):
            return False
        return self.given.no_judge or row["run"] in COMPARING or "sqnr_db" in row or "problem" in row

    def rows(self, earlier: list[Row]) -> Iterator[Row]:
        known = {(row["model"], row["run"]): row for row in earlier}
        corpus = self.worker.submit(scoring, "corpus_names").result()
        if unknown := set(self.given.only) - {*corpus, *LARGE}:
            sys.exit(f"No model is called {', '.join(unknown)}. There are {', '.join(corpus + LARGE)}.")
        for name in self.given.only or corpus + LARGE * self.given.large:
            for run in self.given.runs:
                row = known.get((name, run))
                if row is None or not self.is_done(row):
                    try:
                        row = {"model": name, "run": run} | self.measure(run, self.subject(name))
                    except subprocess.CalledProcessError as failure:
                        row = {"model": name, "run": run, "problem": f"set-up failed: {last_words(failure.stderr)}"}
                    if self.given.rows:
                        with self.given.rows.open("a") as file:
                            print(json.dumps(row), file=file)
                print(json.dumps(row), flush=True, file=sys.stderr if self.given.table else sys.stdout)
                yield row


def arguments() -> argparse.Namespace:
    def path(text: str) -> Path:
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="*", metavar="RUN", help=f"all, or some of {', '.join(RUNS)}")
    parser.add_argument("--samples", type=path, required=True, help="written there if missing, as are larger models")
    parser.add_argument("--only", action="append", default=[], help="a model's name")
    parser.add_argument("--large", action="store_true", help=f"also {', '.join(LARGE)}, from Hugging Face")
    parser.add_argument("--no-judge", action="store_true")
    parser.add_argument(
        "--work", type=path, help="for the peers' environments and logs; without it they run in this one"
    )
    parser.add_argument("--rows", type=path, help="a JSON-lines file to add to; what it holds is not run again")
    parser.add_argument("--again", action="store_true", help="run even that; the later row counts")
    parser.add_argument("--limit", type=int, default=1800, help="processor seconds for one run")
    parser.add_argument("--table", action="store_true", help="print all rows as Markdown; needs no RUN")
    given = parser.parse_args()
    given.runs = RUNS if given.runs == ["all"] else given.runs
    if not set(given.runs) <= set(RUNS) or not (given.runs or given.table):
        parser.error(f"give all, or runs from {', '.join(RUNS)}")
    if given.runs and not YARDSTICK.is_dir():
        parser.error(f"the corpus and the judge are not in {YARDSTICK.parent}")
    return given


def main() -> None:
    given = arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running peer is ended too
    lines = given.rows.read_text().splitlines() if given.rows and given.rows.exists() else []
    earlier: list[Row] = [json.loads(line) for line in lines]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        rows = list(Bench(given, worker).rows(earlier)) if given.runs else []
    if given.table:
        print(tables(sorted(earlier + rows, key=lambda row: RUNS.index(row["run"]))), end="")
        return
    for run in given.runs:
        if own := [row for row in rows if row["run"] == run and "problem" not in row]:
            summary = {"run": run, "seconds": round(statistics.geometric_mean(row["seconds"] for row in own), 2)}
            if all("sqnr_db" in row for row in own):
                summary["sqnr_db"] = round(statistics.mean(row["sqnr_db"] for row in own), 2)
            print(json.dumps(summary))


if __name__ == "__main__":
    main()
