"""Measures `tare compare` on a float model, a Q/DQ version of it, and a folder of .npz samples. Prints JSON.

    python bench/diagnosis.py faults FLOAT.onnx QDQ.onnx SAMPLES    how often a planted wrong scale is ranked first
    python bench/diagnosis.py speed FLOAT.onnx QDQ.onnx SAMPLES     processor seconds, beside those of other ways

`speed --against polygraphy` and `--against aimet` need those packages.
"""

import argparse
import json
import os
import random
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import polygraphy_run
from numpy.typing import NDArray

TARE = Path(__file__).resolve().parent.parent / "build/tare"
Feed = dict[str, NDArray[np.generic]]
Outputs = list[NDArray[np.float32]]


def session(model: onnx.ModelProto) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return ort.InferenceSession(model.SerializeToString(), options)


def outputs(model: onnx.ModelProto, feeds: list[Feed]) -> Outputs:
    opened = session(model)
    return [output for feed in feeds for output in opened.run(None, feed)]


def squared_error(want: Outputs, got: Outputs) -> float:
    return sum(float(np.square(a - b).sum(dtype=np.float64)) for a, b in zip(want, got, strict=True))


def compare(given: argparse.Namespace, other: Path, *options: str | Path) -> None:
    data = ["--data", given.samples, "--threads", "1"]
    subprocess.run([TARE, "compare", given.float, other, *data, *options], check=True, stdout=subprocess.DEVNULL)


def plant_fault(model: onnx.ModelProto, rng: random.Random) -> set[str]:
    """Makes the scale of some layer's input 30 times too small or too large. Returns the nodes that read it."""
    graph = model.graph
    constants = {entry.name: entry for entry in graph.initializer}
    writers = {name: node for node in graph.node for name in node.output}
    read = [name for node in graph.node if node.op_type in ("Conv", "Gemm", "MatMul") for name in node.input[:2]]
    dqs = [writers[name] for name in read if name in writers and writers[name].op_type == "DequantizeLinear"]
    qs = [writers[dq.input[0]] for dq in dqs if dq.input[0] in writers]
    q = rng.choice([q for q in qs if q.op_type == "QuantizeLinear" and q.input[0] not in constants])
    scale = onnx.numpy_helper.to_array(constants[q.input[1]]) * np.float32(rng.choice([30, 1 / 30]))
    graph.initializer.append(onnx.numpy_helper.from_array(scale, "wrong_scale"))
    partners = [node for node in graph.node if q.output[0] in node.input]
    for node in (q, *partners):
        node.input[1] = "wrong_scale"
    return {node.name for node in graph.node if any(dq.output[0] in node.input for dq in partners)}


def faults(given: argparse.Namespace, feeds: list[Feed], folder: Path) -> dict[str, object]:
    """Only faults that at least double the squared output error count."""
    want = outputs(onnx.load(given.float), feeds)
    usual = squared_error(want, outputs(onnx.load(given.qdq), feeds))
    rng, trials, misses = random.Random(given.qdq.name + given.seed), 0, []
    for _ in range(5 * given.trials):
        if trials == given.trials:
            break
        model = onnx.load(given.qdq)
        readers = plant_fault(model, rng)
        if squared_error(want, outputs(model, feeds)) < 2 * usual:
            continue
        trials += 1
        onnx.save(model, folder / "faulty.onnx")
        compare(given, folder / "faulty.onnx", "--json", folder / "result.json")
        names = [layer["name"] for layer in json.loads((folder / "result.json").read_text())["layers"]]
        if names[0] not in readers:
            misses.append({"spoiled": sorted(readers), "ranked": names[:3]})
    return {"trials": trials, "misses": misses}


def seconds(work: Callable[[], object]) -> float:
    before = sum(os.times()[:4])
    work()
    return sum(os.times()[:4]) - before


def with_one_layer_rounded(model: onnx.ModelProto, place: int) -> onnx.ModelProto:
    """Puts a Q/DQ pair before the node. Its scale, and the weights' rounding, would not change the time."""
    made = onnx.ModelProto()
    made.CopyFrom(model)
    graph, name = made.graph, model.graph.node[place].input[0]
    graph.initializer.append(onnx.numpy_helper.from_array(np.array(0.05, np.float32), "one/scale"))
    graph.initializer.append(onnx.numpy_helper.from_array(np.array(0, np.int8), "one/zero"))
    graph.node[place].input[0] = "one/dq"
    graph.node.insert(place, onnx.helper.make_node("DequantizeLinear", ["one/q", "one/scale", "one/zero"], ["one/dq"]))
    graph.node.insert(place, onnx.helper.make_node("QuantizeLinear", [name, "one/scale", "one/zero"], ["one/q"]))
    return made


def rerun_seconds(given: argparse.Namespace, feeds: list[Feed], folder: Path) -> float:
    """A session and a pass for each layer, with only that one quantized."""
    model = onnx.load(given.float)
    if any(opset.version < 10 and not opset.domain for opset in model.opset_import):  # before QuantizeLinear
        model = onnx.version_converter.convert_version(model, 13)
    layers = [
        i for i, node in enumerate(model.graph.node) if node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul")
    ]

    def each() -> list[float]:
        want = outputs(model, feeds)
        return [squared_error(want, outputs(with_one_layer_rounded(model, place), feeds)) for place in layers]

    return seconds(each)


def polygraphy_seconds(given: argparse.Namespace, feeds: list[Feed], folder: Path) -> float:
    return seconds(lambda: polygraphy_run.compare(given.float, given.qdq, given.samples))


def aimet_seconds(given: argparse.Namespace, feeds: list[Feed], folder: Path) -> float:
    """Without its import, set-up and calibration."""
    import aimet_onnx
    from aimet_onnx.utils import make_psnr_eval_fn

    simulation = aimet_onnx.QuantizationSimModel(onnx.load(given.float), providers=["CPUExecutionProvider"])
    simulation.compute_encodings(feeds)
    score = make_psnr_eval_fn(session(onnx.load(given.float)), feeds)
    return seconds(lambda: aimet_onnx.analyze_per_layer_sensitivity(simulation, eval_fn=score))


OTHERS = {"rerun": rerun_seconds, "polygraphy": polygraphy_seconds, "aimet": aimet_seconds}


def speed(given: argparse.Namespace, feeds: list[Feed], folder: Path) -> dict[str, object]:
    own, other = seconds(lambda: compare(given, given.qdq)), OTHERS[given.against](given, feeds, folder)
    return {
        "samples": len(feeds),
        "tare": round(own, 2),
        given.against: round(other, 2),
        "ratio": round(other / own, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=["faults", "speed"])
    for name in ("float", "qdq", "samples"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--seed", default="", help="any text")
    parser.add_argument("--against", choices=list(OTHERS), default="rerun")
    given = parser.parse_args()
    feeds = [dict(np.load(path)) for path in sorted(given.samples.glob("*.npz"))]
    with tempfile.TemporaryDirectory() as folder:
        result = (faults if given.job == "faults" else speed)(given, feeds, Path(folder))
    print(json.dumps({"model": given.qdq.name} | result))


if __name__ == "__main__":
    main()
