"""A model with a custom operator goes through every command, given that operator's library."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from conftest import ROOT, SANITIZED

pytestmark = pytest.mark.skipif(bool(SANITIZED), reason="the operator library never frees its domain")
X = np.random.default_rng(0).normal(size=(16, 32, 4, 4)).astype("f")
GIVEN = ("m.onnx", "--data", "x.npy", "--ops-library", "twice.so")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("custom")
    headers = next(Path(sys.prefix, "include").rglob("onnxruntime_c_api.h")).parent
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-I", headers, ROOT / "tests/custom_op.c", "-o", folder / "twice.so"], check=True
    )
    text = "g (float[1,32,4,4] x) => (float[1,32,4,4] y) { a = Conv(x, w) b = my.Twice(a) y = Conv(b, w) }"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17, "my" : 1]> {text}')
    weight = np.random.default_rng(1).normal(0, 0.2, (32, 32, 1, 1)).astype("f")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    onnx.save(model, folder / "m.onnx")
    np.save(folder / "x.npy", X)
    return folder


@pytest.mark.parametrize("target", ["tensorrt", "tensorrt-8", "onnxruntime"])
def test_the_layers_around_it_are_quantized(tare, folder, target):
    tare("quantize", *GIVEN, "--target", target, "--precision", "int8", "-o", "q.onnx", "--json", "q.json", cwd=folder)
    assert json.loads((folder / "q.json").read_text())["int8_share"] == 1
    tare("compare", *GIVEN, "q.onnx", "--min-sqnr", 30, cwd=folder)


def test_the_other_commands_run_it(tare, folder):
    tare("calibrate", *GIVEN, "-o", "tables", cwd=folder)
    tare("check", *GIVEN, "--target", "onnxruntime", cwd=folder)
    tare("bench", *GIVEN, "--seconds", 0, cwd=folder)
    tare("extract", *GIVEN, "--from", "a", "--to", "b", "-o", "part.onnx", cwd=folder)
    assert (np.load(folder / "part.outputs.npz")["b"] == 2 * np.load(folder / "part.inputs.npz")["a"]).all()


def test_a_missing_library_is_named(tare, folder):
    assert "--ops-library" in tare("quantize", *GIVEN[:3], "-o", "q.onnx", cwd=folder, code=2).stderr
    assert "gone.so" in tare("quantize", *GIVEN[:4], "gone.so", "-o", "q.onnx", cwd=folder, code=2).stderr
