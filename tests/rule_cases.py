"""For each rule of `tare check`, a small model that trips it and a near twin that does not."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnx.parser

RNG = np.random.default_rng(0)
V8, V85, V101, V11 = (("--tensorrt-version", number) for number in ("8.6.1", "8.5.3", "10.1", "11.2"))
CPU, DLA = ("--target", "onnxruntime"), ("--tensorrt-version", "10.3", "--dla")
f16, f32, i8, u8, i32, i64 = (
    lambda values, kind=kind: np.asarray(values, kind) for kind in ("f2", "f4", "i1", "u1", "i4", "i8")
)
W = f32(RNG.normal(0, 0.1, (32, 32, 3, 3)))
WS = np.abs(W).max((1, 2, 3)) / f32(127)
# Every model may read these, and a case may replace any of them.
CONSTANTS = {
    "w": W,
    "wi": i8(np.round(W / WS[:, None, None, None])),
    "ws": WS,
    "wz": i8([0] * 32),
    "b": f32(RNG.normal(size=32)),
    "s": f32(0.03),
    "z": i8(0),
}


def model(signature, body, opset=19, **constants):
    """A model from ONNX's text format."""
    imports = f'"" : {opset}' + (', "acme" : 1' if "acme." in body else "")
    made = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> g {signature} {{ {body} }}")
    read = {name for node in made.graph.node for name in node.input}
    values = {name: value for name, value in CONSTANTS.items() if name in read} | constants
    made.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in values.items())
    return made


def pair(source, result, scale="s, z", attributes=""):
    return (
        f" {result}_q = QuantizeLinear{attributes}({source}, {scale})"
        f" {result} = DequantizeLinear{attributes}({result}_q, {scale}) "
    )


MAPS = "(float[1,32,8,8] x) => (float[1,32,8,8] y)"
HALF_MAPS = MAPS.replace("float", "float16")
ANY_MAPS = "(float[1,32,8,8] x) => (float[n,c,h,v] y)"
ROWS = "(float[4,32] x) => (float[4,32] y)"
WEIGHT = pair("w", "wd", "ws, wz", "<axis=0>")
INT8_WEIGHT = " wd = DequantizeLinear<axis=0>(wi, ws, wz) "
CONV = " y = Conv<pads=[1,1,1,1]>(xd, wd, b) "


def conv(data=None, weight=WEIGHT, layer=CONV, signature=MAPS, opset=17, **constants):
    """A quantized convolution that every TensorRT takes, unless a part is replaced."""
    return model(signature, (pair("x", "xd") if data is None else data) + weight + layer, opset, **constants)


def half_conv(opset=19, **constants):
    halves = {name: f16(CONSTANTS[name]) for name in ("w", "ws", "b", "s")}
    return conv(signature=HALF_MAPS, opset=opset, **halves | constants)


def chain(rest, **options):
    """The convolution's result is `c`, and `rest` leads from it to `y`."""
    return conv(layer=CONV.replace(" y =", " c =") + rest, **options)


def second(source):
    return pair(source, "rd") + " y = Conv<pads=[1,1,1,1]>(rd, wd, b) "


def sampler(attributes="", opset=19, grid="float"):
    signature = f"(float[1,2,8,8] x, {grid}[1,4,4,2] g) => (float[1,2,4,4] y)"
    return model(signature, f"y = GridSample{attributes}(x, g)", opset)


def resize(attributes):
    return model(ANY_MAPS, f"y = Resize<{attributes}>(x, , k)", k=f32([1, 1, 0.5, 0.5]))


def pool(attributes):
    return model(ANY_MAPS, f"y = MaxPool<{attributes}>(x)")


def top(k):
    return model("(float[4000] x) => (float[k] y, int64[k] i)", "y, i = TopK(x, k)", k=i64([k]))


def scatter(attributes):
    return model(ROWS, f"y = ScatterND{attributes}(x, i, u)", i=i64([[1]]), u=W.reshape(-1, 32)[:1])


def branches(other):
    then = "then_branch = t () => (float[4,32] a) { a = Relu(x) }"
    return model("(float[4,32] x, bool c) => (float[r,k] y)", f"y = If<{then}, else_branch = e () => {other}>(c)")


def deconv(axis, groups=1):
    weight = W[:, : 32 // groups]
    scales = np.abs(weight).max(tuple({0, 1, 2, 3} - {axis})) / f32(127)
    return conv(
        weight=pair("w", "wd", "ws, wz", "" if axis is None else f"<axis={axis}>"),
        layer=f"y = ConvTranspose<pads=[1,1,1,1], group={groups}>(xd, wd, b)",
        w=weight,
        ws=scales.max() if axis is None else scales,
        wz=i8(0 if axis is None else [0] * scales.size),
    )


NORM = model(ROWS, "y = LayerNormalization(x, b, b)", 17)
CPU_CONV = chain(pair("c", "y"), weight=INT8_WEIGHT, z=u8(128))
WHERE = "(float[4] x, bool[4] c) => (float[4] y)", "y = Where(c, x, k)"
GATHER = "(float[4,32] x) => (float[2,32] y)", "y = Gather(x, k)"
VOLUME = model("(float[1,2,4,4,4] x, float[1,2,2,2,3] g) => (float[1,2,2,2,2] y)", "y = GridSample(x, g)", 20)
LOOKUP = model("(int64[4] x) => (float[4] y)", "y = Gather(b, x)", 17)
PIXELS = "(uint8[4,8] x) => (float[8,4] y)"
SIZES = "(float[4,32] x) => (float[a,c] y)", "d = Shape(x) f = Cast<to=1>(d) {} n = Cast<to=7>(g) y = Reshape(x, n)"
INT4 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
PACKED = model(
    "(float[4,128] x) => (float[4,32] y)",
    "d = DequantizeLinear<axis=0, block_size=64>(k, ks) y = MatMul(x, d)",
    21,
    k=RNG.integers(-8, 8, (128, 32)).astype(INT4),
    ks=f32(np.full((2, 32), 0.1)),
)
ATTENTION = "(float[{0}] x) => (float[{0}] y)", "y = Attention{}(x, x, x)"
SEQUENCE = "(float[{0},2] x, int64[2] n) => (float[{0},2] y)", "y = ReverseSequence(x, n)"
SPECTRUM = "(float[1,64,{}] x) => (float[1,a,c,2] y)", "y = STFT<onesided=0>(x, n, b, n2)"
AXES = "(float[4,32] x, int64[1] k) => (float[a,c] y)", "y = ReduceSum(x, k)"
NARROWED = "(float[4] x) => (float16[4] y)", "h = Cast<to=10>(x) m = Cast<to=10>(k) y = Mul(h, m)"
FLOAT_CONV = "y = Conv<pads=[1,1,1,1], strides=[{0},{0}]>(x, w, b)"


@dataclass
class Case:
    code: str
    bad: onnx.ModelProto
    good: onnx.ModelProto | tuple  # another model, or other options under which `bad` passes
    options: tuple = ()
    fix: str | None = None  # what --fix must say of its results: "same", "changed" or "unverified"


CASES = [
    Case("invalid", model(ROWS, "y = MatMul(x, k)", k=W[0, 0]), model(ROWS, "y = MatMul(x, k)", k=W[:, :, 0, 0])),
    Case("type-mismatch", model(*WHERE, k=i64(0)), model(*WHERE, k=f32(0)), fix="unverified"),
    Case("type-not-allowed", model(*GATHER, k=f32([0, 2])), model(*GATHER, k=i64([0, 2])), fix="unverified"),
    Case("output-type", model(ROWS, "y = Cast<to=10>(x)"), model(ROWS, "y = Cast<to=1>(x)"), fix="unverified"),
    Case("cpu-load", model(ROWS, "y = acme.Sharpen(x)"), model(ROWS, "y = Relu(x)"), CPU),
    Case("input-rank", model("(float[] x) => (float[] y)", "y = Relu(x)"), CPU),
    Case("fp16-range", model(*NARROWED, k=f32(1e6)), model(*NARROWED, k=f32(6e4)), fix="changed"),
    Case("fp16-range", *(model(HALF_MAPS, "y = Mul(x, k)", k=f16(value)) for value in (np.inf, 2))),
    Case("fp16-range", *(model(ROWS, "y = Add(x, k)", 17, k=f32(value)) for value in (-1e9, -1e4)), V8),
    Case("opset", model(ROWS, "y = Relu(x)", 8), model(ROWS, "y = Relu(x)", 9), fix="same"),
    Case("opset", model(ROWS, "y = ReduceMax(x, k)", 18, k=i64([0])), (), V8, fix="same"),
    Case("operator", NORM, V8, V85, fix="same"),
    Case("operator", model(ROWS, "y = Gelu(x)", 20), (), V8, fix="same"),
    Case("operator", model(ROWS, "d = Det(k) y = Mul(x, d)", k=W[0, 0]), CPU, fix="same"),
    Case("operator", model("(float[4,4] x) => (float y)", "y = Det(x)"), CPU),
    Case("integer-operator", model("(float[4] x) => (uint8[4] y)", "y, a, c = DynamicQuantizeLinear(x)"), CPU),
    Case("plugin", model(ROWS, "y = acme.Sharpen(x)"), model(ROWS, "y = Relu(x)")),
    Case("grid-sample-mode", sampler('<mode="linear">', 20), sampler('<mode="bilinear">'), fix="same"),
    Case("grid-sample-mode", sampler('<mode="cubic">', 20), sampler('<mode="bicubic">'), fix="same"),
    Case("grid-sample-rank", VOLUME, V11),
    Case("grid-sample-types", sampler(grid="float16"), sampler(), fix="same"),
    Case("pooling", pool("kernel_shape=[2,2], dilations=[2,2]"), pool("kernel_shape=[2,2]")),
    Case("resize", resize('mode="linear", antialias=1'), resize('mode="linear"')),
    Case("resize", model(ANY_MAPS, 'y = Resize<mode="cubic">(x, , k)', 17, k=f32([1, 1, 2, 2])), (), V8),
    Case("top-k", top(3900), top(3000)),
    Case("constant-input", model(*AXES), model(AXES[0].replace(", int64[1] k", ""), AXES[1], k=i64([0]))),
    Case("constant-input", model(ANY_MAPS, "a = Neg(k) y = ReduceSum(x, a)", k=i64([-1])), CPU, fix="same"),
    Case("extra-output", model(ANY_MAPS, "y, i = MaxPool<kernel_shape=[2,2]>(x)"), CPU, fix="same"),
    Case("extra-output", model(ROWS, "n, m = LayerNormalization(x, b) y = Add(n, m)"), NORM),
    Case("einsum", model(ROWS, 'y = Einsum<equation="...j,...j->...j">(x, x)', 17), (), V8),
    Case("scatter-reduction", scatter('<reduction="add">'), scatter("")),
    Case(
        "if-branches",
        branches("(float[1,1,128] c2) { k = Constant<value_ints=[1,1,128]>() c2 = Reshape(x, k) }"),
        branches("(float[4,32] c2) { c2 = Neg(x) }"),
    ),
    Case(
        "attention",
        model(ATTENTION[0].format("1,8,32"), ATTENTION[1].format("<q_num_heads=2, kv_num_heads=2>"), 23),
        model(ATTENTION[0].format("1,2,8,16"), ATTENTION[1].format(""), 23),
    ),
    Case(
        "stft",
        model(SPECTRUM[0].format(2), SPECTRUM[1], n=i64(16), n2=i64(32)),
        model(SPECTRUM[0].format(1), SPECTRUM[1], n=i64(16), n2=i64(32)),
    ),
    Case("instance-norm", *(model(ports, "y = InstanceNormalization(x, b, b)") for ports in (ROWS, MAPS))),
    Case("reverse-sequence", model(SEQUENCE[0].format("t"), SEQUENCE[1], 17), V8, V85),
    Case("int64-binding", LOOKUP, (), V8, fix="same"),
    Case("int64-shape-input", model(AXES[0].replace("[1]", "[2]"), "y = Expand(x, k)", 17), V8, V85, fix="unverified"),
    Case("int64-range", model("(int64[4] x) => (int64[4] y)", "y = Add(x, k)", 17, k=i64(2**40)), (), V8),
    Case(
        "uint8",
        model(PIXELS, "t = Transpose(x) y = Cast<to=1>(t)"),
        model(PIXELS, "t = Cast<to=1>(x) y = Transpose(t)"),
        fix="same",
    ),
    Case("double", model(ROWS, "d = Cast<to=11>(x) e = Mul(d, d) y = Cast<to=1>(e)"), CPU),
    Case("double", model("(double[4] x) => (float[4] y)", "y = Cast<to=1>(x)"), CPU),
    Case("data-type", model(ROWS, "d = Cast<to=5>(x) y = Cast<to=1>(d)"), CPU),
    Case("data-type", model("(int16[4] x) => (float[4] y)", "y = Cast<to=1>(x)"), CPU),
    Case("zero-point", conv(z=i8(-20)), conv(), fix="changed"),
    Case("unsigned", conv(z=u8(128)), conv(), fix="same"),
    Case("zero-point-form", conv(weight="wd = DequantizeLinear<axis=0>(wi, ws)"), (), V8, fix="same"),
    Case("scale-value", conv(weight=INT8_WEIGHT, ws=WS * (np.arange(32) > 0)), conv(), fix="same"),
    Case("scale-type", half_conv(), (), V8, fix="changed"),
    Case("qdq-opset", conv(opset=11), conv(opset=13), fix="unverified"),
    Case("qdq-opset", half_conv(opset=17), half_conv(), fix="unverified"),
    Case("scale-constant", conv(data="t = Abs(s)" + pair("x", "xd", "t, z")), conv(), V85, fix="same"),
    Case("per-channel-activation", conv(data=pair("x", "xd", "ws, wz", "<axis=1>")), conv(), fix="changed"),
    Case("scale-count", conv(ws=WS[:16], wz=i8([0] * 16)), conv()),
    Case("axis-missing", conv(weight=pair("w", "wd", "ws, wz")), conv(), fix="same"),
    Case("weight-axis", conv(weight=pair("w", "wd", "ws, wz", "<axis=1>")), conv(), fix="changed"),
    Case("weight-axis", deconv(1), (), V8, fix="changed"),
    Case(
        "int32-bias",
        conv(weight=WEIGHT + "bd = DequantizeLinear(k, s)", layer=CONV.replace("b)", "bd)"), k=i32(range(32))),
        conv(),
        fix="same",
    ),
    Case("int8-weights", conv(weight=INT8_WEIGHT), (), V8, fix="same"),
    Case(
        "qdq-scalar",
        model("(float x) => (float y)", pair("x", "y"), 17),
        model(ROWS, pair("x", "y"), 17),
        V8,
        fix="changed",
    ),
    Case(
        "qdq-scalar",
        *(model(MAPS, "d = DequantizeLinear(k, s, z) y = Mul(x, d)", k=i8(values)) for values in (100, [100])),
        fix="same",
    ),
    Case("weight-output", conv(signature=MAPS.replace("y)", "y, int8[32,32,3,3] wd_q)")), conv()),
    Case(
        "qdq-on-index",
        model(SIZES[0], SIZES[1].format(pair("f", "g")), s=f32(1)),
        model(SIZES[0], SIZES[1].format("g = Identity(f)")),
        fix="same",
    ),
    Case(
        "qdq-on-index",
        *(model(f"({kind}[4] x) => (float[4] y)", pair("x", "y"), 17) for kind in ("int32", "float")),
        fix="unverified",
    ),
    Case("quantized-type", conv(opset=21, z=np.int16(0)), conv(opset=21)),
    Case("quantized-type", PACKED, (), V8),
    Case(
        "block-size",
        model(
            ROWS,
            "d = DequantizeLinear<axis=0, block_size=16>(k, ks) y = MatMul(x, d)",
            21,
            k=CONSTANTS["wi"][:, :, 0, 0],
            ks=f32(np.full((2, 32), 0.1)),
        ),
        PACKED,
    ),
    Case("half-quantized", conv(weight="wd = Identity(w)"), conv()),
    Case("pair-not-fused", model(ROWS, pair("x", "d") + "y = Softmax(d)"), conv()),
    Case("pair-splits-fusion", chain(pair("c", "d") + "r = Relu(d)" + second("r")), chain("r = Relu(c)" + second("r"))),
    Case("float-skip", chain("r = Add(c, x)" + second("r")), chain("r = Add(c, xd)" + second("r"))),
    Case("narrow-layer", conv(signature=ANY_MAPS, w=W[:3], ws=WS[:3], wz=i8([0] * 3), b=f32([0] * 3)), conv()),
    Case("known-failure", conv(layer="y = Conv<pads=[2,2,2,2], dilations=[2,2]>(xd, wd, b)"), (), V8),
    Case("known-failure", deconv(None, 16), deconv(None, 2), V8),
    Case("cpu-float-layer", conv(z=u8(128)), CPU_CONV, CPU),
    Case(
        "cpu-float-layer",
        chain("r = Relu(c)" + pair("r", "y"), z=u8(9)),
        chain("r = Relu(c)" + pair("r", "y"), z=u8(0)),
        CPU,
    ),
    Case("cpu-rounded-weight", chain(pair("c", "y"), weight="wd = Identity(w)"), CPU_CONV, CPU, "same"),
    Case(
        "cpu-shared-int8",
        chain(pair("c", "d") + "y = Add(d, xd)"),
        chain(pair("c", "d") + "y = Add(d, xd)", z=u8(128)),
        CPU,
    ),
    Case(
        "cpu-weight-only",
        model(ROWS, "d = DequantizeLinear(k, s) y = MatMul(x, d)", k=CONSTANTS["wi"][:, :, 0, 0]),
        CPU_CONV,
        CPU,
    ),
    Case("cpu-fp16", half_conv(), CPU_CONV, CPU),
    Case(
        "cpu-saturation", CPU_CONV, chain(pair("c", "y"), weight=INT8_WEIGHT, z=u8(128), wi=CONSTANTS["wi"] // 2), CPU
    ),
    Case("dla-version", model(ANY_MAPS, FLOAT_CONV.format(1)), DLA, ("--tensorrt-version", "11.1", "--dla")),
    Case("dla-qdq", conv(), V8, (*V8, "--dla")),
    Case("dla-shape", model(MAPS.replace("1,", "n,"), "y = Relu(x)"), model(MAPS, "y = Relu(x)"), DLA),
    Case("dla-layer", model(ANY_MAPS, FLOAT_CONV.format(9)), model(ANY_MAPS, FLOAT_CONV.format(8)), DLA),
]
