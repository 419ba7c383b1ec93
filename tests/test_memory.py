"""That a backward pass keeps the layers' results, and not all that follows from them."""

import subprocess
import sys

import numpy as np
import pytest
from conftest import SANITIZED, TARE
from test_quantize import RANDOM, kernel, save

LAYERS, TENSOR_MB = 24, 4
pytestmark = pytest.mark.skipif(bool(SANITIZED), reason="the sanitizers hold on to freed memory")

# From a small process, since a child's peak is at least its parent's size.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"""


def megabytes_for_repairs(folder, shape, layer, weight):
    """How much more memory the full run takes than `--fast`, on a chain of such layers."""
    body = " ".join(layer.replace("#", str(i)).replace("@", str(i + 1)) for i in range(LAYERS))
    weights = {f"w{i}": weight() for i in range(LAYERS)}
    save(folder / "model.onnx", f"(float{shape} x0) => (float{shape} x{LAYERS}) {{ {body} }}", **weights)
    np.save(folder / "x.npy", RANDOM.normal(size=(3, *shape[1:])).astype("f"))
    command = [sys.executable, "-c", PEAK, TARE, "quantize", folder / "model.onnx", "--data", folder / "x.npy"]
    command += ["-o", folder / "out.onnx", "--precision", "int8", "--threads", "1"]
    return int(subprocess.check_output(command)) - int(subprocess.check_output([*command, "--fast"]))


def test_a_spelled_out_activation_is_not_kept(tmp_path):
    layer = "c# = Conv(x#, w#) s# = Softplus(c#) t# = Tanh(s#) x@ = Mul(c#, t#)"
    used = megabytes_for_repairs(tmp_path, [1, 16, 256, 256], layer, lambda: 1.5 * kernel(16, 16, 1))
    assert used < 1.5 * LAYERS * TENSOR_MB


def test_attention_scores_are_not_kept(tmp_path):
    layer = """q# = MatMul(x#, w#) k# = Transpose<perm=[0,2,1]>(x#) s# = MatMul(q#, k#) p# = Softmax(s#)
        v# = MatMul(p#, q#) x@ = Add(x#, v#)"""
    used = megabytes_for_repairs(tmp_path, [1, 1024, 8], layer, lambda: RANDOM.normal(0, 0.05, (8, 8)).astype("f"))
    assert used < 0.5 * LAYERS * TENSOR_MB
