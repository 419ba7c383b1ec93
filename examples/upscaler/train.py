"""Trains the example's 2x upscaler with NumPy alone, and writes upscaler.onnx and images/ beside this file.

Five 3x3 convolutions predict what bilinear enlargement misses. Arrays are [batch, height, width, channel] here.
"""

from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from scenes import scene

Array = NDArray[np.float32]
Layers = list[tuple[Array, Array]]  # weights [3, 3, in, out] and bias

HERE = Path(__file__).resolve().parent
CHANNELS = [3, 32, 32, 32, 32, 12]
STEPS, BATCH, PATCH, SIDE, RATE = 5000, 8, 20, 64, 2e-3
TRAINING_SEEDS, EXAMPLE_SEEDS = range(1000, 1300), range(16)


def to_array(picture: Image.Image) -> Array:
    return np.asarray(picture, np.float32) / np.float32(255)


def training_pair(seed: int) -> Array:
    """The small picture's 3 channels, then for each of its pixels the 2x2x3 values that bilinear enlargement lacks."""
    small, large = scene(seed, SIDE, SIDE)
    missing = to_array(large) - to_array(small.resize(large.size, Image.Resampling.BILINEAR))
    blocks = missing.reshape(SIDE, 2, SIDE, 2, 3).transpose(0, 2, 1, 3, 4).reshape(SIDE, SIDE, 12)
    return np.concatenate([to_array(small), blocks], axis=-1)


def windows(values: Array) -> Array:
    """Each pixel's 3x3 neighbourhood as one row, which makes a convolution a matrix product."""
    padded = np.pad(values, ((0, 0), (1, 1), (1, 1), (0, 0)))
    views = sliding_window_view(padded, (3, 3), axis=(1, 2))
    return views.transpose(0, 1, 2, 4, 5, 3).reshape(-1, 9 * values.shape[-1])


def convolve(rows: Array, weights: Array) -> Array:
    return (rows @ weights.reshape(rows.shape[1], -1)).reshape(BATCH, PATCH, PATCH, -1)


def gradients(layers: Layers, values: Array, target: Array) -> list[Array]:
    """Of a smoothed absolute error, for each layer's weights and bias in turn."""
    seen = []
    for weights, bias in layers:
        seen.append((values, windows(values)))
        result = convolve(seen[-1][1], weights) + bias
        values = np.maximum(result, 0)
    error = result - target
    slope = error / np.sqrt(error**2 + np.float32(1e-3))
    found: list[Array] = []
    for (weights, _), (values, rows) in zip(layers[::-1], seen[::-1], strict=True):
        found[:0] = (rows.T @ slope.reshape(len(rows), -1)).reshape(weights.shape), slope.sum((0, 1, 2))
        slope = convolve(windows(slope), weights[::-1, ::-1].swapaxes(2, 3)) * (values > 0)
    return found


def train(rng: np.random.Generator) -> Layers:
    """Adam, at a rate that rises briefly and then falls to zero."""
    pairs = [training_pair(seed) for seed in TRAINING_SEEDS]
    layers = [
        (rng.normal(0, (9 * before) ** -0.5, (3, 3, before, after)).astype(np.float32), np.zeros(after, np.float32))
        for before, after in pairwise(CHANNELS)
    ]
    state = [(values, np.zeros_like(values), np.zeros_like(values)) for layer in layers for values in layer]
    for step in range(STEPS):
        places = rng.integers(0, [len(pairs), SIDE - PATCH + 1, SIDE - PATCH + 1], (BATCH, 3))
        batch = np.stack([pairs[index][top : top + PATCH, left : left + PATCH] for index, top, left in places])
        rate = RATE * min(step / 200, 1 - step / STEPS)
        slopes = gradients(layers, batch[..., :3], batch[..., 3:])
        for (values, mean, square), slope in zip(state, slopes, strict=True):
            mean += 0.1 * (slope - mean)
            square += 0.01 * (slope**2 - square)
            values -= rate * mean / (np.sqrt(square) + 1e-6)
    return layers


def to_onnx(layers: Layers) -> onnx.ModelProto:
    nodes, last = [], "image"
    constants = [numpy_helper.from_array(np.array([1, 1, 2, 2], np.float32), "scales")]

    def add(op: str, name: str, inputs: list[str], **attributes: object) -> str:
        nodes.append(helper.make_node(op, inputs, [name], name, None, None, None, **attributes))
        return name

    for number, (weights, bias) in enumerate(layers, 1):
        names = [f"weights{number}", f"bias{number}"]
        constants += map(numpy_helper.from_array, [weights.transpose(3, 2, 0, 1), bias], names)
        last = add("Conv", f"conv{number}", [last, *names], kernel_shape=[3, 3], pads=[1, 1, 1, 1])
        if number < len(layers):
            last = add("Relu", f"relu{number}", [last])
    detail = add("DepthToSpace", "detail", [last], blocksize=2)
    add("Add", "upscaled", [add("Resize", "bilinear", ["image", "", "scales"], mode="linear"), detail])
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, "height", "width"])
    upscaled = helper.make_tensor_value_info("upscaled", TensorProto.FLOAT, [1, 3, "twice_height", "twice_width"])
    graph = helper.make_graph(nodes, "upscaler", [image], [upscaled], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)


def example(seed: int) -> tuple[Image.Image, Image.Image]:
    return scene(seed, *((64, 96) if seed % 4 == 3 else (96, 64)))


def psnr(picture: Array, truth: Image.Image) -> float:
    return float(-10 * np.log10(np.mean((picture.clip(0, 1) - to_array(truth)) ** 2)))


def scores(model: Path) -> tuple[float, float]:
    """The mean PSNR of the model and of bicubic enlargement on the example images, which training never sees."""
    session = onnxruntime.InferenceSession(model)
    ours, bicubic = [], []
    for small, large in map(example, EXAMPLE_SEEDS):
        (result,) = session.run(None, {"image": to_array(small).transpose(2, 0, 1)[None]})
        ours.append(psnr(result[0].transpose(1, 2, 0), large))
        bicubic.append(psnr(to_array(small.resize(large.size, Image.Resampling.BICUBIC)), large))
    return float(np.mean(ours)), float(np.mean(bicubic))


def main() -> None:
    (HERE / "images").mkdir(exist_ok=True)
    for seed in EXAMPLE_SEEDS:
        example(seed)[0].save(HERE / f"images/{seed:02}.png", optimize=True)
    onnx.save(to_onnx(train(np.random.default_rng(0))), HERE / "upscaler.onnx")
    print("PSNR {:.2f} dB; bicubic {:.2f} dB".format(*scores(HERE / "upscaler.onnx")))


if __name__ == "__main__":
    main()
