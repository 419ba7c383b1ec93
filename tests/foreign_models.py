"""Another tool's Q/DQ models, made by ONNX Runtime's own quantizer."""

from types import SimpleNamespace

import numpy as np
import onnx
from onnxruntime.quantization import QuantType, quantize_static
from rule_cases import W, f32, model


def write_foreign_models(folder):
    paths = {name: folder / f"{name}.onnx" for name in ("float", "default", "symmetric")}
    body = """[first] c = Conv<pads=[1,1,1,1]>(x, w, b) r = Relu(c) [second] d = Conv<pads=[1,1,1,1]>(r, w2, b2)
              a = Add(d, r) p = GlobalAveragePool(a) f = Flatten(p) [last] y = Gemm<transB=1>(f, w3, b3)"""
    weights = {"w2": W[::-1], "w3": W[:, :, 0, 0], "b2": W[0, :, 0, 0], "b3": W[1, :, 0, 0]}
    onnx.save(model("(float[1,32,16,16] x) => (float[1,32] y)", body, 17, **weights), paths["float"])
    inputs = {"x": f32(np.random.default_rng(1).normal(size=(1, 32, 16, 16)))}
    np.savez(folder / "data.npz", **inputs)
    for name, options in {
        "default": {"activation_type": QuantType.QUInt8},
        "symmetric": {"per_channel": True, "extra_options": {"ActivationSymmetric": True}},
    }.items():
        reader = SimpleNamespace(get_next=iter([inputs, None]).__next__)
        quantize_static(paths["float"], paths[name], reader, **options)
    return SimpleNamespace(**paths, inputs=inputs, data=folder / "data.npz")
