"""Small random networks, made of the blocks that real ones have, in forms and orders that no one thought of.

python tests/random_graphs.py SEED FOLDER    # writes model.onnx and x.npy
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class Map(NamedTuple):
    """A tensor of the shape [batch, channels, side, side]."""

    name: str
    channels: int
    side: int


class Builder:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.opset = self.pick(11, 13, 13, 17, 17, 18, 21)
        self.prefix = self.pick("t", "/block.0/", "größe: ")
        self.nodes, self.weights, self.maps, self.kernels = [], [], [], {}
        self.count = 0

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, share):
        return self.random.random() < share

    def fresh(self):
        self.count += 1
        return f"{self.prefix}{self.count}"

    def constant(self, values, kind="f"):
        self.weights.append(numpy_helper.from_array(np.asarray(values, kind), self.fresh()))
        return self.weights[-1].name

    def ints(self, *values):
        return self.constant(values, np.int64)

    def normal(self, *shape, spread=1.0):
        return self.constant(self.random.normal(0, spread, shape))

    def gains(self, *shape):
        """Unequal, as trained ones are, and sometimes negative."""
        return self.random.lognormal(0, 0.5, shape) * np.where(self.random.random(shape) < self.pick(0, 0.3), -1, 1)

    def node(self, op, *inputs, results=1, **attributes):
        outputs = [self.fresh() for _ in range(results)]
        self.nodes.append(helper.make_node(op, inputs, outputs, self.pick("", op, outputs[0]), **attributes))
        if self.nodes[-1].name == op:
            self.nodes[-1].name += f"_{self.count}"
        return outputs[0] if results == 1 else outputs

    def either_way(self, op, first, second):
        return self.node(op, *self.pick((first, second), (second, first)))

    def same(self, x, name):
        return x._replace(name=name)

    def kernel(self, *shape):
        """Now and then one that another layer has too, or with a dead channel."""
        if shape not in self.kernels or self.chance(0.8):
            values = self.random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
            values = (values.T * self.gains(shape[0])).T
            if shape[0] > 2 and self.chance(0.15):
                values[1] = 0
            self.kernels[shape] = self.constant(values)
        return self.kernels[shape]

    def bias(self, channels):
        return [self.normal(channels, spread=0.3)] if self.chance(0.7) else []

    def conv(self, x, channels=None, plain=False):
        group = 1 if plain or channels else self.pick(1, 1, 1, x.channels, 2 - x.channels % 2)
        channels = channels or (self.pick(3, 8, 16, 32) if group == 1 else x.channels * self.pick(1, 1, 2))
        size, stride = self.pick(1, 3), 1 if plain or x.side < 4 else self.pick(1, 1, 1, 2)
        dilation = self.pick(1, 1, 2)
        padding = {"pads": [size // 2 * dilation] * 4, "dilations": [dilation] * 2}
        padding = self.pick(padding, padding, {"auto_pad": "SAME_UPPER"})
        weights = self.kernel(channels, x.channels // group, size, size), *self.bias(channels)
        name = self.node("Conv", x.name, *weights, group=group, strides=[stride] * 2, **padding)
        return Map(name, channels, -(-x.side // stride))

    def deconv(self, x):
        group, size = self.pick(1, 2 - x.channels % 2), self.pick(2, 4)
        weights = self.kernel(x.channels, 8 // group, size, size), *self.bias(8)
        name = self.node("ConvTranspose", x.name, *weights, group=group, strides=[2, 2], pads=[size // 4] * 4)
        return Map(name, 8, 2 * x.side)

    def activation(self, x):
        forms = [
            lambda: self.node(self.pick("Relu", "Relu", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "Abs", "Neg"), x.name),
            lambda: self.node("Relu", x.name),
            lambda: self.node("PRelu", x.name, self.normal(*self.pick((x.channels, 1, 1), (1,)), spread=0.3)),
            lambda: self.node("Clip", x.name, self.constant(self.pick(0, -1, 0.1)), self.pick("", self.constant(6))),
            lambda: self.either_way("Mul", x.name, self.node(self.pick("Sigmoid", "HardSigmoid"), x.name)),
            lambda: self.node("Gelu" if self.opset >= 20 else "HardSwish" if self.opset >= 14 else "Erf", x.name),
            lambda: self.node(self.pick("Max", "Min"), x.name, self.constant(0.2)),
        ]
        return self.same(x, self.pick(*forms)())

    def affine(self, x):
        op, shape = self.pick("Mul", "Add", "Sub", "Div"), self.pick((), (1, x.channels, 1, 1), (x.channels, 1, 1))
        operand = self.constant(self.gains(*self.pick(shape, shape, (x.side,))))
        return self.same(x, self.node(op, x.name, operand) if op == "Div" else self.either_way(op, x.name, operand))

    def norm(self, x):
        parts = self.constant(self.gains(x.channels)), self.normal(x.channels, spread=0.3)
        if x.side > 2 and self.chance(0.3):
            return self.same(x, self.node("InstanceNormalization", x.name, *parts, epsilon=1e-2))
        moments = self.normal(x.channels, spread=0.3), self.constant(np.abs(self.gains(x.channels)))
        return self.same(x, self.node("BatchNormalization", x.name, *parts, *moments))

    def earlier(self, x):
        return self.pick(*(other for other in self.maps if other.side == x.side))

    def residual(self, x):
        other = self.earlier(x)
        if other.channels != x.channels or (other == x and self.chance(0.8)):
            x = self.conv(x, other.channels, plain=True)
        return self.same(x, self.either_way(self.pick("Add", "Add", "Add", "Sub", "Mul", "Sum"), x.name, other.name))

    def gate(self, x):
        pooled = Map(self.node("GlobalAveragePool", x.name), x.channels, 1)
        weights = self.conv(self.activation(self.conv(pooled, 4)), x.channels)
        return self.same(x, self.either_way("Mul", x.name, self.node("Sigmoid", weights.name)))

    def concat(self, x):
        parts = [x, *(self.earlier(x) for _ in range(self.pick(1, 2)))]
        name = self.node("Concat", *(part.name for part in parts), axis=self.pick(1, -3))
        return Map(name, sum(part.channels for part in parts), x.side)

    def split(self, x):
        if x.channels % 2:
            name = self.node("Slice", x.name, self.ints(0), self.ints(x.channels), self.ints(1), self.ints(2))
            return Map(name, x.channels // 2 + 1, x.side)
        halves = self.node("Split", x.name, results=2, axis=1, **({"num_outputs": 2} if self.opset >= 18 else {}))
        self.maps.append(Map(halves[0], x.channels // 2, x.side))
        return Map(halves[1], x.channels // 2, x.side)

    def shuffle(self, x):
        if x.channels % 2:
            return self.same(x, self.node("Transpose", x.name, perm=[0, 1, 3, 2]))
        groups = self.node("Reshape", x.name, self.ints(0, 2, x.channels // 2, x.side, x.side))
        turned = self.node("Transpose", groups, perm=[0, 2, 1, 3, 4])
        return self.same(x, self.node("Reshape", turned, self.node("Shape", x.name)))

    def pool(self, x):
        op, stride = self.pick("MaxPool", "AveragePool"), self.pick(1, 2) if x.side > 3 else 1
        counting = {"count_include_pad": self.pick(0, 1)} if op == "AveragePool" else {}
        name = self.node(op, x.name, kernel_shape=[3, 3], pads=[1] * 4, strides=[stride] * 2, **counting)
        return Map(name, x.channels, -(-x.side // stride))

    def pad(self, x):
        mode = self.pick("constant", "constant", "edge", "reflect")
        value = [self.constant(0.5)] if mode == "constant" and self.chance(0.3) else []
        padded = self.node("Pad", x.name, self.ints(0, 0, 1, 1, 0, 0, 1, 1), *value, mode=mode)
        return Map(self.node("Conv", padded, self.kernel(16, x.channels, 3, 3), *self.bias(16)), 16, x.side)

    def enlarge(self, x):
        if x.channels % 4 == 0 and self.chance(0.5):
            name = self.node("DepthToSpace", x.name, blocksize=2, mode=self.pick("DCR", "CRD"))
            return Map(name, x.channels // 4, 2 * x.side)
        region = self.constant([]) if self.opset < 13 else ""
        name = self.node("Resize", x.name, region, self.constant([1, 1, 2, 2]), mode=self.pick("nearest", "linear"))
        return Map(name, x.channels, 2 * x.side)

    def linear(self, rows, inputs, outputs):
        product = self.node("MatMul", rows, self.normal(inputs, outputs, spread=inputs**-0.5))
        return self.either_way("Add", product, self.normal(outputs, spread=0.3)) if self.chance(0.7) else product

    def attention(self, x):
        flat = self.node("Reshape", x.name, self.ints(0, x.channels, -1))
        rows = self.linear(self.node("Transpose", flat, perm=[0, 2, 1]), x.channels, 16)
        normed = rows
        if self.opset >= 17:
            normed = self.node("LayerNormalization", rows, self.constant(self.gains(16)), *self.bias(16), epsilon=1e-2)
        heads = [self.node("Reshape", self.linear(normed, 16, 16), self.ints(0, 0, 2, 8)) for _ in range(3)]
        orders = [0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]
        query, key, value = (self.node("Transpose", *part, perm=order) for *part, order in zip(heads, orders))  # noqa: B905
        scores = self.node("Div", self.node("MatMul", query, key), self.constant(8))
        if self.chance(0.4):
            mask = np.triu(np.full((x.side**2,) * 2, self.pick(-1e4, -3e38, -np.inf)), 1)
            scores = self.node("Add", scores, self.constant(mask))
        mixed = self.node("Transpose", self.node("MatMul", self.node("Softmax", scores, axis=3), value), perm=orders[0])
        rows = self.node("Add", rows, self.linear(self.node("Reshape", mixed, self.ints(0, 0, 16)), 16, 16))
        back = self.node("Transpose", rows, perm=[0, 2, 1])
        return Map(self.node("Reshape", back, self.ints(0, 16, x.side, x.side)), 16, x.side)

    def weight_first(self, x):
        return self.same(x, self.node("MatMul", self.normal(x.side, x.side, spread=x.side**-0.5), x.name))

    def far_from_one(self, x):
        factor = self.pick(1e5, 1e-6, 300)
        scaled = self.conv(self.same(x, self.node("Abs", self.node("Mul", x.name, self.constant(factor)))))
        return self.same(scaled, self.node("Div", scaled.name, self.constant(max(factor, 1))))

    def body(self, x, inputs=(), outputs=()):
        outer, self.nodes = self.nodes, list(outputs)
        result = self.activation(self.conv(x, x.channels, plain=True))
        nodes, self.nodes = self.nodes, outer
        results = [helper.make_tensor_value_info(node.output[0], TensorProto.BOOL, []) for node in outputs]
        return helper.make_graph(nodes, self.fresh(), inputs, [*results, floats(result.name)])

    def control(self, x):
        if self.chance(0.5):
            # On the input, so that rounding cannot change the branch.
            positive = self.node("Greater", self.node("ReduceSum", "x", keepdims=0), self.constant(self.pick(0, 1e9)))
            return self.same(x, self.node("If", positive, then_branch=self.body(x), else_branch=self.body(x)))
        step, go, value = self.fresh(), self.fresh(), self.fresh()
        inputs = [helper.make_tensor_value_info(*pair, []) for pair in ((step, 7), (go, TensorProto.BOOL))]
        body = self.body(
            self.same(x, value), [*inputs, floats(value)], [helper.make_node("Identity", [go], [go + "'"])]
        )
        return self.same(x, self.node("Loop", self.constant(2, np.int64), self.constant(True, bool), x.name, body=body))

    def head(self, x):
        rows, turned = self.node("Flatten", self.node("GlobalAveragePool", x.name)), self.pick(0, 1)
        weights = self.normal(*(x.channels, 10)[:: 1 - 2 * turned], spread=x.channels**-0.5)
        bias = self.pick([], [self.normal(10)], [self.normal(1, 10)], [self.normal(1)])
        return self.node(
            "Gemm", rows, weights, *bias, transB=turned, alpha=self.pick(1.0, 0.5), beta=self.pick(1.0, 2.0)
        )

    def grow(self):
        x = self.maps[-1]
        blocks = [self.conv] * 4 + [self.activation] * 4 + [self.residual] * 3
        blocks += [self.affine, self.norm, self.gate, self.shuffle, self.pool, self.pad, self.split]
        blocks += [self.pick(self.weight_first, self.far_from_one, self.control)]
        blocks += [self.deconv, self.enlarge, self.attention] * (x.side <= 6) + [self.concat] * 2 * (x.channels < 40)
        self.maps.append(self.pick(*blocks)(x))


def floats(name, shape=None):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def random_network(seed):
    """A model with the input "x", and a stack of samples for it."""
    builder = Builder(seed)
    batch, x = builder.pick(1, "n"), Map("x", builder.pick(3, 16), builder.pick(5, 6, 8))
    builder.maps += [x, builder.conv(x, 16)]
    for _ in range(builder.pick(2, 6, 10, 14)):
        builder.grow()
    last = builder.maps[-1]
    ends = {builder.conv(last) if builder.chance(0.5) else last, builder.pick(last, *builder.maps[1:])}
    outputs = [floats(end.name, [batch, end.channels, end.side, end.side]) for end in sorted(ends)]
    if builder.chance(0.3):
        outputs.append(floats(builder.head(last), [batch, 10]))
    shape = x.channels, x.side, x.side
    graph = helper.make_graph(builder.nodes, "random", [floats("x", [batch, *shape])], outputs, builder.weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", builder.opset)], ir_version=10)
    draw = builder.pick(builder.random.standard_normal, builder.random.random)
    return model, draw((40, *shape)).astype("f")


def write_network(seed, folder):
    model, samples = random_network(seed)
    onnx.save(model, folder / "model.onnx")
    np.save(folder / "x.npy", samples)
    return model, samples


if __name__ == "__main__":
    write_network(int(sys.argv[1]), Path(sys.argv[2]))
