"""A small network, ONNX Runtime's versions of it, and ways to spoil and disguise them."""

import logging
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime import quantization as ortq
from onnxruntime.transformers.float16 import convert_float_to_float16
from rule_cases import f32, model

LAYERS = ["first", "second", "third", "fourth", "last"]
BODY = """
    [first] c1 = Conv<pads=[1,1,1,1]>(x, w1, b1) r1 = Relu(c1)
    [second] c2 = Conv<pads=[1,1,1,1]>(r1, w2) n2 = BatchNormalization(c2, gain, b2, mean, variance)
    r2 = Clip(n2, zero, six)
    [third] c3 = Conv(r2, w3, b3) [skip] a = Add(c3, r1) p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)
    [fourth] c4 = Conv<pads=[1,1,1,1]>(p, w4) r4 = Relu(c4) f = Flatten(r4) [last] y = Gemm<transB=1>(f, w5, b5)
"""


def network():
    rng = np.random.default_rng(2)
    shapes = {"w1": (16, 3, 3, 3), "w2": (16, 16, 3, 3), "w3": (16, 16, 1, 1), "w4": (16, 16, 3, 3), "w5": (40, 576)}
    weights = {name: f32(rng.normal(size=shape) * (2 / np.prod(shape[1:])) ** 0.5) for name, shape in shapes.items()}
    weights |= {name: f32(rng.normal(0, 0.2, size)) for name, size in {"b1": 16, "b2": 16, "b3": 16, "b5": 40}.items()}
    weights |= {"gain": f32(rng.uniform(1, 8, 16)), "mean": weights["b3"], "variance": f32([2] * 16)}
    weights |= {"zero": f32(0), "six": f32(6)}
    return model("(float[1,3,12,12] x) => (float[1,40] y)", BODY, 17, **weights)


def write_versions(folder):
    logging.disable(logging.WARNING)
    names = ("float", "qdq", "symmetric", "operators", "dynamic", "half", "folded")
    paths = {name: folder / f"{name}.onnx" for name in names}
    onnx.save(network(), paths["float"])
    (folder / "data").mkdir()
    feeds = [{"x": x} for x in f32(np.random.default_rng(3).normal(size=(12, 1, 3, 12, 12)))]
    for index, feed in enumerate(feeds):
        np.savez(folder / f"data/{index:02}.npz", **feed)
    ortq.quant_pre_process(paths["float"], paths["folded"], skip_symbolic_shape=True)
    symmetric = {"ActivationSymmetric": True, "OpTypesToExcludeOutputQuantization": ["Conv", "Gemm"]}
    for name, options in {
        "qdq": {"activation_type": ortq.QuantType.QUInt8},
        "symmetric": {"op_types_to_quantize": ["Conv", "Gemm"], "extra_options": symmetric},
        "operators": {"activation_type": ortq.QuantType.QUInt8, "quant_format": ortq.QuantFormat.QOperator},
    }.items():
        reader = SimpleNamespace(get_next=iter([*feeds, None]).__next__)
        ortq.quantize_static(paths["folded"], paths[name], reader, per_channel=True, **options)
    ortq.quantize_dynamic(paths["float"], paths["dynamic"], weight_type=ortq.QuantType.QUInt8)
    onnx.save(convert_float_to_float16(network()), paths["half"])
    logging.disable(logging.NOTSET)
    return SimpleNamespace(**paths, data=folder / "data", feeds=feeds)


def constant(made, name):
    return numpy_helper.to_array(next(entry for entry in made.graph.initializer if entry.name == name))


def set_constant(made, name, value):
    entry = next((entry for entry in made.graph.initializer if entry.name == name), None)
    (entry or made.graph.initializer.add()).CopyFrom(numpy_helper.from_array(value, name))


def with_scale_fault(path, layer, factor, side=0):
    """The Q/DQ model with the scale of one of the layer's inputs multiplied."""
    made = onnx.load(path)
    writers = {name: node for node in made.graph.node for name in node.output}
    dq = writers[next(node for node in made.graph.node if node.name == layer).input[side]]
    set_constant(made, "spoiled", constant(made, dq.input[1]) * f32(factor))
    for node in made.graph.node:
        if dq.input[0] in (*node.input[:1], *node.output):
            node.input[1] = "spoiled"
    return made


def renamed(made):
    """Nothing keeps its name, not even the inputs and outputs."""
    names = {"": ""}
    graph = made.graph
    for entry in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
        entry.name = names.setdefault(entry.name, f"t{len(names)}")
    for index, node in enumerate(graph.node):
        node.name = f"n{index}"
        node.input[:] = [names.setdefault(name, f"t{len(names)}") for name in node.input]
        node.output[:] = [names.setdefault(name, f"t{len(names)}") for name in node.output]
    return made


def quantized_alone(made, layer, scales):
    """The float model with one layer in symmetric INT8: the slow way to learn what that layer costs."""
    made = onnx.ModelProto.FromString(made.SerializeToString())
    place, node = next((place, node) for place, node in enumerate(made.graph.node) if node.name == layer)
    weight = constant(made, node.input[1])
    step = np.abs(weight).max(tuple(range(1, weight.ndim)), keepdims=True) / 127
    set_constant(made, node.input[1], np.round(weight / step) * step)
    set_constant(made, "step", f32(scales[node.input[0]]))
    set_constant(made, "middle", np.int8(0))
    pair = [
        onnx.helper.make_node("DequantizeLinear", ["stored", "step", "middle"], ["read"]),
        onnx.helper.make_node("QuantizeLinear", [node.input[0], "step", "middle"], ["stored"]),
    ]
    node.input[0] = "read"
    for added in pair:
        made.graph.node.insert(place, added)
    return made
