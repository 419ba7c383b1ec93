"""ONNX's own test models, one or a few operators each, go through `check` and the FP16 conversion with their results
unchanged. Where ONNX Runtime itself cannot reproduce a model's results, Tare must only not crash."""

import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import TARE
from onnx import numpy_helper

CASES = sorted((Path(onnx.__file__).parent / "backend/test/data/node").glob("test_*"))
# What Tare turns down on purpose.
REFUSALS = (
    "already quantized",
    "holds NaN or infinity",
    "has no inputs",
    "older than 7",
    "opset is newer",
    "batched kind",
)
# The onnxruntime package is newer than Tare's library and has more kernels, but not all of them in FP16.
NEWER_KERNELS = "Could not find an implementation for"
NO_FP16_KERNEL = "Fp16 is not supported"


def tensors(case, kind):
    files = sorted(case.glob(f"test_data_set_0/{kind}_*.pb"), key=lambda file: int(file.stem.partition("_")[2]))
    return [numpy_helper.to_array(onnx.load_tensor(file)) for file in files]


def run(path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    # Copies, since a batch norm in training mode writes into its inputs.
    return session.run(
        None, {port.name: value.copy() for port, value in zip(session.get_inputs(), inputs, strict=True)}
    )


def close(got, want, tolerance):
    if got.shape != want.shape or got.dtype != want.dtype:
        return False
    peak = np.abs(want[np.isfinite(want)].astype("d")).max(initial=0) if want.dtype.kind == "f" else 0
    return np.allclose(got, want, 0, tolerance * peak, equal_nan=True)


def reproducible(case):
    """The inputs and outputs, if all are plain numbers and ONNX Runtime agrees with them."""
    graph = onnx.load(case / "model.onnx").graph
    if not all(port.type.HasField("tensor_type") for port in (*graph.input, *graph.output)):
        return None
    inputs, outputs = tensors(case, "input"), tensors(case, "output")
    if not all(value.dtype.isbuiltin == 1 and value.dtype.kind in "biuf" for value in inputs + outputs):
        return None
    try:
        results = run(case / "model.onnx", inputs)
    except Exception:  # it has a class for each status, with no common base
        return None
    return (inputs, outputs) if all(close(*pair, 1e-3) for pair in zip(results, outputs, strict=True)) else None


def marks(case):
    """`make test` takes a sample, and those that once failed."""
    failed = ("reduce_by_one", "on_pad", "bool_inputs", "scatternd_add", "scan_sum", "bitcast_int8_to_uint8")
    return [] if case in CASES[::16] or case.name.endswith(failed) else [pytest.mark.full]


@pytest.mark.parametrize("case", [pytest.param(case, id=case.name[5:], marks=marks(case)) for case in CASES])
def test_a_node_model_keeps_its_results(tmp_path, case):
    def tare(*words):
        done = subprocess.run([TARE, words[0], case / "model.onnx", *words[1:]], capture_output=True, text=True)
        assert done.returncode in (0, 1, 2) and "a fault in Tare" not in done.stderr, done.stderr
        return done

    expected = reproducible(case)
    for target in ("tensorrt", "tensorrt-8"):
        checked = tare("check", "--json", "--target", target)
        assert checked.returncode < 2 or not expected, checked.stderr
        assert checked.returncode == 2 or json.loads(checked.stdout)["passed"] == (checked.returncode == 0)
        output = tmp_path / f"{target}.onnx"
        done = tare("quantize", "--precision", "fp16", "--target", target, "--data", case, "-o", output)
        if not expected or any(refusal in done.stderr for refusal in (*REFUSALS, NEWER_KERNELS)):
            continue
        assert done.returncode == 0, done.stdout + done.stderr
        onnx.checker.check_model(output, full_check=case.name != "test_mvn")  # whose original fails it too
        try:
            results = run(output, expected[0])
        except Exception as problem:
            assert NO_FP16_KERNEL in str(problem)
            continue
        # The graph for TensorRT 8 stays FP32, so it shows what normalizing alone does.
        for got, want in zip(results, expected[1], strict=True):
            assert close(got, want, 2e-2 if target == "tensorrt" else 2e-3), target
