"""Whatever the graph, the result is valid for its target, and as accurate as the run says. ONNX Runtime's Python
package is the judge. `python tests/random_graphs.py SEED FOLDER` writes the model of a failure."""

import json
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import TARE
from random_graphs import write_network

TARGETS = ["tensorrt", "tensorrt-8", "onnxruntime"]
MODES = [
    "--precision int8",
    "--min-sqnr 33",
    "--precision int8 --fast",
    "--precision fp16",
    "--int8-share 0.6",
    "--fast",
    "--precision int8 --method percentile",
]
QUICK = 3 * len(TARGETS) * len(MODES)


def quantize_in_fp32(graph):
    """ONNX Runtime's QuantizeLinear truncates FP16 values where it should round them."""
    nodes = []
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                quantize_in_fp32(attribute.g)
        for i in range(2 * (node.op_type == "QuantizeLinear")):
            nodes.append(onnx.helper.make_node("Cast", [node.input[i]], [f"{node.output[0]}#{i}"], to=1))
            node.input[i] = nodes[-1].output[0]
        nodes.append(node)
    del graph.node[:]
    graph.node.extend(nodes)


def outputs_of(model, samples, fused=False):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    if not fused:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    runs = [session.run(None, {"x": sample[None]}) for sample in samples]
    return [np.concatenate(values).astype("d") for values in zip(*runs, strict=True)]


def rounded_weights(path, disabled):
    """How many layers read a quantized weight once ONNX Runtime has loaded the model."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = f"{path}.loaded", 3
    onnxruntime.InferenceSession(path, options, disabled_optimizers=disabled)
    nodes = onnx.load(options.optimized_model_filepath).graph.node
    rounded = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    return sum(node.op_type in ("Conv", "ConvTranspose", "Gemm") and node.input[1] in rounded for node in nodes)


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.full] * (seed >= QUICK)) for seed in range(20 * QUICK)]
)
def test_a_random_graph_is_valid_and_as_accurate_as_reported(check, tmp_path, seed):
    model, samples = write_network(seed, tmp_path)
    target, mode = TARGETS[seed % len(TARGETS)], MODES[seed % len(MODES)]
    words = f"quantize model.onnx --data x.npy -o out.onnx --json out.json --output-kind other --target {target} {mode}"
    done = subprocess.run([TARE, *words.split()], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode in (0, 1), words + "\n" + done.stderr
    result, written = json.loads((tmp_path / "out.json").read_text()), onnx.load(tmp_path / "out.onnx")

    onnx.checker.check_model(written, full_check=True)
    assert (written.graph.input, written.graph.output) == (model.graph.input, model.graph.output)
    assert not result["findings"]
    assert check(tmp_path / "out.onnx", "--target", target)["passed"] or "will refuse this model" in done.stdout

    budget = 33 if "--min-sqnr" in mode else 25
    met = all(output["sqnr_db"] is None or output["sqnr_db"] >= budget for output in result["outputs"])
    assert result["budget"]["met"] == met and done.returncode == (not met and result["budget"]["binds"])
    assert met or result["int8_share"] > 0, "floats alone can meet any of these budgets"
    # A rewrite that is wrong would be dropped like one that does not pay, so only its size gives it away. Ranges alone
    # rewrite nothing, but can move a bound that most values sit on off the grid.
    gains = {repair["name"]: repair["gain_db"] for repair in result["repairs"]}
    by_ranges = min(gains.pop("ranges", 0), 0)
    assert all(gain > -6 + by_ranges * name.startswith("ranges") for name, gain in gains.items()), result["repairs"]

    if target == "onnxruntime":
        path = tmp_path / "out.onnx"
        assert rounded_weights(path, []) == rounded_weights(path, ["WeightBiasQuantization"])
    if target == "tensorrt":
        quantize_in_fp32(written.graph)
    want, got = outputs_of(model, samples), outputs_of(written, samples, fused=target == "onnxruntime")
    for output, before, after in zip(result["outputs"], want, got, strict=True):
        noises = np.square(before - after).reshape(len(samples), -1).sum(1) + 1e-40
        signal = np.sum(before**2) / len(samples) + 1e-30
        measured, typical = 10 * np.log10(signal / noises.mean()), 10 * np.log10(signal / np.median(noises))
        # The report is of a few held-out samples. Rare ones may be worse, as long as all together meet the budget.
        assert (max(measured, typical) if measured >= budget else measured) > min(output["sqnr_db"] or 50, 50) - 6
