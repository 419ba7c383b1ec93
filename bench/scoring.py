"""All that needs NumPy or ONNX Runtime. It runs in a worker, since a child's peak memory counts from its parent's."""

import time
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx
import tasks
from corpus import Entry, entries, root_of_probability
from graph_facts import session
from judge import Judge


def corpus_names() -> list[str]:
    return list(entries())


def corpus_model(name: str, samples: Path) -> Path:
    """Writes its samples, if they are missing."""
    entry = entries()[name]
    if not samples.exists():
        entry.write_calibration(samples.with_suffix(".partial"))
        samples.with_suffix(".partial").rename(samples)
    return Path(entry.model)


def without_upsample(model: Path, folder: Path) -> Path:
    """The yardstick mends how ONNX 1.22 converts Upsample, which with the peers' newer ONNX gives an invalid model."""
    if all(node.op_type != "Upsample" for node in onnx.load(model, load_external_data=False).graph.node):
        return model
    return Path(import_module("peers").prepared(model, folder))


@lru_cache(maxsize=1)
def judge_of(name: str, model: Path) -> Judge:
    if name in entries():
        return Judge(entries()[name])
    labelled, test = name in ("resnet50", "vit_b16"), sorted(model.parent.glob("test/*.npz"))
    view = root_of_probability if labelled or name == "detr" else np.asarray
    return Judge(Entry(model, lambda path: dict(np.load(path)), [], test, view, tasks.top1 if labelled else None))


def latency_ms(model: Path, sample: dict[str, Any]) -> float:
    """Processor time on ONNX Runtime's real kernels and one thread."""
    runner, times = session(onnx.load(model), real_kernels=True, threads=1), list[float]()
    while len(times) < 3 or (len(times) < 20 and sum(times) < 0.5):
        start = time.thread_time()
        runner.run(None, sample)
        times.append(time.thread_time() - start)
    return round(1000 * median(times[1:]), 2)


def score(name: str, model: Path, output: Path, cpu: bool) -> dict[str, Any]:
    judge, row = judge_of(name, model), dict[str, Any]()
    try:
        row |= judge.score(output, cpu)
        row |= {"latency_ms": latency_ms(output, judge.samples[0]), "float_ms": latency_ms(model, judge.samples[0])}
    except Exception as problem:  # a peer's file can be wrong in any way
        if not row:  # else it is FP16, for which the processor lacks a kernel
            row["problem"] = "its file is refused: " + " ".join(str(problem).replace(f"{output}: ", "").split())[:200]
    return row
