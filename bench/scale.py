"""Runs the commands on jobs of a usual size and of ten times that, and prints their CPU time and peak memory.

    python bench/scale.py [--folder DIR] [--shrink N] [weights nodes pixels files]

`weights` needs 4 GB of disk in the folder, and 12 GB of memory.
"""

import argparse
import multiprocessing
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
UPSCALER = ROOT / "examples/upscaler"
FAST = "quantize m.onnx --data data -o q.onnx --fast --precision int8"
AUTO = "quantize m.onnx --data data -o auto.onnx"
HALF = "quantize m.onnx --data data -o h.onnx --fast --precision fp16"
CALIBRATE = "calibrate m.onnx --data data -o tables"
CHECK = "check m.onnx"
COMPARE = "compare m.onnx q.onnx --data data"


def write_network(folder: Path, blocks: int, width: int, external: bool) -> None:
    """Residual blocks of five nodes, with one weight matrix each."""
    import numpy as np
    import onnx
    from onnx import helper, numpy_helper

    random, nodes, weights = np.random.default_rng(0), [], []
    with open(folder / "weights", "wb") as file:
        for i in range(blocks):
            matrix = (random.random((width, width), np.float32) - 0.5) * width**-0.5
            weights.append(numpy_helper.from_array(matrix, f"w{i}"))
            if external:
                onnx.external_data_helper.set_external_data(weights[-1], "weights", file.tell(), matrix.nbytes)
                file.write(weights[-1].raw_data)
                weights[-1].ClearField("raw_data")
            weights.append(numpy_helper.from_array(random.normal(0, 0.1, width).astype("f"), f"b{i}"))
            nodes += [
                helper.make_node("LayerNormalization", [f"x{i}", "gain"], [f"n{i}"]),
                helper.make_node("MatMul", [f"n{i}", f"w{i}"], [f"p{i}"]),
                helper.make_node("Add", [f"p{i}", f"b{i}"], [f"s{i}"]),
                helper.make_node("Tanh", [f"s{i}"], [f"t{i}"]),
                helper.make_node("Add", [f"x{i}", f"t{i}"], [f"x{i + 1}"]),
            ]
    weights.append(numpy_helper.from_array(np.ones(width, "f"), "gain"))
    ends = ([helper.make_tensor_value_info(f"x{i}", onnx.TensorProto.FLOAT, [1, 16, width])] for i in (0, blocks))
    graph = helper.make_graph(nodes, "blocks", next(ends), next(ends), weights)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    np.save(folder / "data/x.npy", random.normal(size=(8, 16, width)).astype("f"))


def write_weights(folder: Path, megabytes: int) -> None:
    write_network(folder, round(megabytes / 16.777), 2048, external=True)


def write_nodes(folder: Path, count: int) -> None:
    write_network(folder, count // 5, 32, external=False)


def write_pixels(folder: Path, pixels: int) -> None:
    from PIL import Image

    shutil.copy(UPSCALER / "upscaler.onnx", folder / "m.onnx")
    height = round((pixels * 9 / 16) ** 0.5)
    for file in sorted(UPSCALER.glob("images/*.png"))[:4]:
        Image.open(file).resize((pixels // height, height)).save(folder / f"data/{file.stem}.jpg", quality=95)


def write_files(folder: Path, count: int) -> None:
    from PIL import Image

    shutil.copy(UPSCALER / "upscaler.onnx", folder / "m.onnx")
    for number, file in enumerate(sorted(UPSCALER.glob("images/*.png"))):
        Image.open(file).resize((8, 8)).save(folder / f"data/{number}.png")
    for number in range(16, count):
        os.link(folder / f"data/{number % 16}.png", folder / f"data/{number}.png")


class Job(NamedTuple):
    write: Callable[[Path, int], None]
    size: int  # the larger of the two
    commands: list[str]


JOBS = {
    "weights": Job(write_weights, 2350, [FAST, CHECK, COMPARE]),
    "nodes": Job(write_nodes, 10_000, [FAST, HALF, AUTO, CALIBRATE, CHECK, COMPARE]),
    "pixels": Job(write_pixels, 3840 * 2160, [FAST, AUTO, COMPARE]),
    "files": Job(write_files, 100_000, [FAST, FAST + " --samples all"]),
}


def measure(command: str, folder: Path) -> tuple[float, float]:
    """CPU seconds and peak megabytes."""
    words = [str(ROOT / "build/tare"), *command.split(), "--threads", "2"]
    _, status, usage = os.wait4(subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL).pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        raise SystemExit(f"tare {command} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def run(name: str, size: int, parent: Path | None) -> None:
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        Path(folder, "data").mkdir()
        # In a process of its own: a child's peak memory counts from its parent's.
        with multiprocessing.Pool(1) as pool:
            pool.apply(JOBS[name].write, (Path(folder), size))
        for command in JOBS[name].commands:
            seconds, megabytes = measure(command, Path(folder))
            print(f"{name} {size:>9,}  {seconds:7.2f} s {megabytes:7.0f} MB  tare {command}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    parser.add_argument("--folder", type=Path, help="for the models and samples (default: TMPDIR)")
    parser.add_argument("--shrink", type=int, default=1, help="divide all sizes by this")
    given = parser.parse_args()
    for name in given.jobs:
        for divisor in (10, 1):
            run(name, JOBS[name].size // divisor // given.shrink, given.folder)


if __name__ == "__main__":
    main()
