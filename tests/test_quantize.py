"""`tare quantize` as a user runs it, on the example and on small models made here."""

import json
import os
import resource
import shutil
import signal
import subprocess

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from conftest import ROOT, TARE
from onnx import numpy_helper

EXAMPLE = ROOT / "examples/upscaler"
UPSCALER = (EXAMPLE / "upscaler.onnx", "--data", EXAMPLE / "images")
RANDOM = np.random.default_rng(5)


def save(path, text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> g {text}')
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    for node in model.graph.node:
        node.name = node.output[0]
    onnx.helper.set_model_props(model, {"author": "größe"})
    onnx.save(model, path)


def kernel(outputs, inputs, size=3):
    return RANDOM.normal(0, (inputs * size * size) ** -0.5, (outputs, inputs, size, size)).astype("f")


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    """Four layers. The third must tell small values apart beside a large one, which ruins it in INT8."""
    folder = tmp_path_factory.mktemp("chain")
    layers = "".join(f"{y} = Conv<pads=[1,1,1,1]>({x}, w{y}) " for x, y in ("xa", "ab", "sc", "cy"))
    first, rest = layers.split("c = ", 1)
    wave = (1000 * RANDOM.normal(size=(1, 1, 16, 16))).astype("f")
    blind = kernel(32, 32)
    weights = {f"w{name}": kernel(32, 32) for name in "aby"} | {"wc": blind - blind.mean(1, keepdims=True)}
    text = f"(float[n,32,16,16] x) => (float[n,32,16,16] y) {{ {first} s = Add(b, wave) c = {rest} }}"
    save(folder / "model.onnx", text, wave=wave / 50, **weights)
    np.save(folder / "x.npy", RANDOM.normal(size=(20, 32, 16, 16)).astype("f"))
    return folder / "model.onnx", "--data", folder / "x.npy"


@pytest.fixture
def quantize(tare, tmp_path):
    """Returns the JSON result, with what was printed under "text". The model is tmp_path / "out.onnx"."""

    def run(*words, code=0):
        done = tare("quantize", *words, "-o", tmp_path / "out.onnx", "--json", tmp_path / "out.json", code=code)
        return json.loads((tmp_path / "out.json").read_text()) | {"text": done.stdout}

    return run


def precisions(result):
    return {layer["name"]: layer["precision"] for layer in result["layers"]}


def test_the_demo_meets_its_budget_and_says_how_to_deploy(quantize, tmp_path):
    result = quantize(*UPSCALER)
    assert result["outputs"][0]["kind"] == "image" and result["outputs"][0]["psnr_db"] >= 45
    assert result["int8_share"] > 0.5 and result["output_bytes"] == (tmp_path / "out.onnx").stat().st_size
    assert result["trtexec"] in result["text"] and result["preprocessing"][0] in result["text"]


def test_repairs_gain_what_the_summary_says(quantize):
    repaired = quantize(*UPSCALER, "--precision", "int8")
    plain = quantize(*UPSCALER, "--precision", "int8", "--fast")
    gain = sum(repair["gain_db"] for repair in repaired["repairs"] if repair["kept"])
    assert gain > 2 and not plain["repairs"]
    assert repaired["outputs"][0]["psnr_db"] - plain["outputs"][0]["psnr_db"] == pytest.approx(gain, abs=2.5)


@pytest.mark.parametrize("target", ["tensorrt", "tensorrt-8", "onnxruntime"])
def test_any_thread_count_gives_the_same_bytes_and_the_same_interface(quantize, chain, tmp_path, target):
    files = set()
    for threads in (1, 3):
        quantize(*chain, "--target", target, "--threads", threads)
        files.add((tmp_path / "out.onnx").read_bytes())
    assert len(files) == 1
    before, after = onnx.load(chain[0]), onnx.load(tmp_path / "out.onnx")
    assert (before.graph.input, before.graph.output) == (after.graph.input, after.graph.output)
    assert before.metadata_props[0] in after.metadata_props


@pytest.mark.parametrize("speed", [[], ["--fast"]])
def test_the_budget_takes_out_only_the_harmful_layer(quantize, chain, speed):
    result = quantize(*chain, *speed)
    assert precisions(result) == {"a": "int8", "b": "int8", "c": "fp16", "y": "int8"}
    assert result["outputs"][0]["sqnr_db"] >= 25 and "of the INT8 error" in result["layers"][2]["reason"]
    assert result["trade_off"][0]["sqnr_db"] < 20 < result["trade_off"][-1]["sqnr_db"]


def test_a_dictated_precision_warns_and_an_impossible_budget_fails(quantize, chain):
    assert "warning: 'y' has SQNR" in quantize(*chain, "--precision", "int8")["text"]
    assert not quantize(*chain, "--precision", "int8", "--min-sqnr", 25, code=1)["passed"]
    closest = quantize(*chain, "--min-sqnr", 300, code=1)
    assert "NOT MET; this came closest" in closest["text"] and closest["int8_share"] == 0


def test_a_share_buys_the_most_accuracy(quantize, chain):
    assert precisions(quantize(*chain, "--int8-share", 0.7)) == {"a": "int8", "b": "int8", "c": "fp16", "y": "int8"}


def test_a_plan_replays_and_can_be_edited(quantize, tare, chain, tmp_path):
    plan = tmp_path / "plan.txt"
    chosen = precisions(quantize(*chain, "--save-plan", plan))
    assert precisions(quantize(*chain, "--plan", plan)) == chosen
    text = plan.read_text()
    plan.write_bytes(("\ufeff" + text.replace("int8 a", "\n fp32\ta ")).replace("\n", "\r\n").encode())
    assert precisions(quantize(*chain, "--plan", plan)) == chosen | {"a": "fp32"}
    for old, new, message in [
        ("int8 a", "int4 a", "line 3: 'int4' is no precision"),
        ("int8 a", "int8 q", "line 3: the model has no node 'q'"),
        ("int8 a", "", "the layer 'a' has no line"),
        ("int8 a", "int8 a\nfp16 a", "line 4: 'a' has two precisions"),
        ("plan 1", "plan 2", "line 1: a plan begins with 'tare plan 1'"),
    ]:
        plan.write_text(text.replace(old, new))
        assert message in tare("quantize", *chain, "--plan", plan, "-o", tmp_path / "o.onnx", code=2).stderr


def test_a_plan_may_name_a_node_that_normalizing_merges(quantize, tmp_path):
    text = "(float[1,32,8,8] x) => (float[1,32,8,8] y) { a = Add(x, k) b = Mul(a, k) c = Sub(b, k) y = Conv(c, w) }"
    save(tmp_path / "m.onnx", text, k=np.array(2, "f"), w=kernel(32, 32, 1))
    np.save(tmp_path / "x.npy", RANDOM.normal(size=(10, 32, 8, 8)).astype("f"))
    (tmp_path / "plan").write_text("tare plan 1\nint8 y\nfp32 a\nfp32 b\nfp32 c\n")
    result = quantize(tmp_path / "m.onnx", "--data", tmp_path / "x.npy", "--plan", tmp_path / "plan")
    assert result["int8_share"] == 1
    assert result["outputs"][0]["sqnr_db"] > 30


def test_layers_that_share_a_weight_round_it_well_for_unlike_inputs(quantize, tmp_path):
    body = "far = Add(x, k) a = Conv(x, w, bias) b = Conv(far, w, bias)"
    text = f"(float[1,32,8,8] x) => (float[1,32,8,8] a, float[1,32,8,8] b) {{ {body} }}"
    random = np.random.default_rng(0)
    weights = {"k": random.normal(0, 50, (32, 1, 1)), "w": random.laplace(0, 1, (32, 32, 1, 1)), "bias": np.ones(32)}
    save(tmp_path / "m.onnx", text, **{name: value.astype("f") for name, value in weights.items()})
    alike = random.normal(size=(20, 1, 8, 8)) + random.normal(0, 0.05, (20, 32, 8, 8))
    np.save(tmp_path / "x.npy", alike.astype("f"))
    result = quantize(
        tmp_path / "m.onnx", "--data", tmp_path / "x.npy", "--precision", "int8", "--output-kind", "other"
    )
    assert {repair["name"]: repair["gain_db"] for repair in result["repairs"]}["weight rounding"] > 3


def test_keep_float_exempts_a_layer(quantize, chain):
    result = quantize(*chain, "--precision", "int8", "--fast", "--keep-float", "c")
    assert precisions(result)["c"] == "fp16" and result["outputs"][0]["sqnr_db"] > 25


@pytest.mark.parametrize("tune", [[], ["--tune"]])
def test_onnxruntime_gets_integer_kernels_only_where_they_are_faster(quantize, tmp_path, tune):
    text = """(float[1,64,32,32] x) => (float[1,64,32,32] y, float[1,64,32,32] z) {
        a = Conv<pads=[1,1,1,1]>(x, w) r = Relu(a) y = Conv<pads=[1,1,1,1]>(r, w)
        t = Tanh(x) z = Conv<pads=[1,1,1,1], group=64>(t, thin) }"""
    save(tmp_path / "m.onnx", text, w=kernel(64, 64), thin=kernel(64, 1))
    np.save(tmp_path / "x.npy", RANDOM.normal(size=(8, 64, 32, 32)).astype("f"))
    result = quantize(tmp_path / "m.onnx", "--data", tmp_path / "x.npy", "--target", "onnxruntime", *tune)
    if not tune:
        assert precisions(result) == {"a": "int8", "y": "int8", "z": "fp32"}
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(tmp_path / "out.onnx", options)
    fused = [node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node]
    assert fused.count("QLinearConv") == list(precisions(result).values()).count("int8")


@pytest.mark.parametrize(
    "middle",
    [
        "kept = Conv(r, k, bias) m = Relu(kept)",
        "kept = Conv(r, k) m = MaxPool<kernel_shape=[2,2]>(kept)",
        "p = MaxPool<kernel_shape=[2,2]>(r) kept = Conv(p, k, bias) m = Identity(kept)",
        "kept = ConvTranspose(r, k, bias) m = Relu(kept)",
        "f = Reshape(r, rows) kept = Gemm(f, matrix, bias) e = Relu(kept) m = Reshape(e, maps)",
        "f = Reshape(r, rows) kept = MatMul(f, matrix) e = Add(kept, bias) m = Reshape(e, maps)",
    ],
)
def test_onnxruntime_does_not_round_a_float_layer_between_int8_ones(quantize, tare, tmp_path, middle):
    """Its weight has one huge entry, on a channel that is always zero. One scale would wipe out the rest."""
    random = np.random.default_rng(0)
    first, matrix, last = (random.normal(0, 0.2, (16, 16)).astype("f") for _ in range(3))
    first[0], matrix[0, 0] = 0, 1000
    maps = "r = Transpose<perm=[0,2,3,1]>(b)" if "rows" in middle else "r = Relu(b)"
    text = f"(float[1,16,4,4] x) => (float[1,16,h,w] y) {{ b = Conv(x, first) {maps} {middle} y = Conv(m, last) }}"
    kernels = {name: value[..., None, None] for name, value in {"first": first, "k": matrix, "last": last}.items()}
    shapes = {"rows": np.array([16, 16]), "maps": np.array([1, 16, 4, 4])}
    save(tmp_path / "m.onnx", text, matrix=matrix, bias=random.random(16, "f"), **kernels, **shapes)
    np.save(tmp_path / "x.npy", random.normal(size=(8, 16, 4, 4)).astype("f"))
    words = ("--data", tmp_path / "x.npy", "--target", "onnxruntime", "--precision", "int8", "--fast")
    result = quantize(tmp_path / "m.onnx", *words, "--keep-float", "kept")
    assert result["outputs"][0]["sqnr_db"] > 25
    tare("compare", tmp_path / "m.onnx", tmp_path / "out.onnx", *words[:2], "--json", tmp_path / "compared.json")
    assert json.loads((tmp_path / "compared.json").read_text())["unpaired"] == {"reference": [], "other": []}


def test_an_outlier_behind_a_gelu_leaves_levels_for_the_negative_values(quantize, tmp_path):
    text = """(float[1,32,64] x) => (float[1,32,64] y) <float one = {1}, float half = {0.5}, float root = {1.41421}> {
        p = MatMul(x, up) a = Add(p, bias) d = Div(a, root) e = Erf(d) f = Add(e, one) g = Mul(a, f) h = Mul(g, half)
        y = MatMul(h, down) }"""
    random = np.random.default_rng(0)
    up, down = (random.normal(0, 0.1, (64, 64)).astype("f") for _ in range(2))
    up[:, 0], down[0] = 100 * up[:, 0], down[0] / 100
    save(tmp_path / "m.onnx", text, up=up, down=down, bias=np.full(64, -1, "f"))
    np.save(tmp_path / "x.npy", random.normal(size=(64, 32, 64)).astype("f"))
    words = ("--data", tmp_path / "x.npy", "--precision", "int8", "--target", "onnxruntime")
    assert quantize(tmp_path / "m.onnx", *words)["outputs"][0]["sqnr_db"] > 25


@pytest.mark.parametrize("rows", ["16", "n"])
def test_a_product_with_a_bias_gets_an_integer_kernel_before_a_float_node(quantize, tmp_path, rows):
    text = f"(float[1,{rows},64] x) => (float[1,{rows},64] y) {{ p = MatMul(x, w) s = Add(bias, p) y = Tanh(s) }}"
    random = np.random.default_rng(0)
    save(tmp_path / "m.onnx", text, w=random.normal(0, 0.1, (64, 64)).astype("f"), bias=random.random(64, "f"))
    np.save(tmp_path / "x.npy", random.normal(size=(8, 16, 64)).astype("f"))
    words = ("--data", tmp_path / "x.npy", "--target", "onnxruntime", "--precision", "int8")
    assert quantize(tmp_path / "m.onnx", *words)["outputs"][0]["sqnr_db"] > 30
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "fused.onnx"), 3
    onnxruntime.InferenceSession(tmp_path / "out.onnx", options)
    fused = {node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node}
    assert fused & {"QGemm", "MatMulIntegerToFloat"} and not fused & {"Gemm", "MatMul"}


@pytest.mark.parametrize("target", ["tensorrt", "tensorrt-8", "onnxruntime"])
def test_what_enters_a_non_max_suppression_is_measured_and_stays_float(quantize, tmp_path, target):
    text = """(float[1,16,8,8] x) => (int64[n,3] y) <int64[3] four = {1,64,4}, int64[3] two = {1,2,64},
        int64[1] most = {5}> { b = Conv(x, wb) boxes = Reshape(b, four)
        c = Conv(x, wc) s = Sigmoid(c) scores = Reshape(s, two) y = NonMaxSuppression(boxes, scores, most) }"""
    save(tmp_path / "m.onnx", text, wb=kernel(4, 16, 1), wc=kernel(2, 16, 1))
    np.save(tmp_path / "x.npy", RANDOM.normal(size=(12, 16, 8, 8)).astype("f"))
    result = quantize(tmp_path / "m.onnx", "--data", tmp_path / "x.npy", "--precision", "int8", "--target", target)
    assert [output["name"] for output in result["outputs"] if output["sqnr_db"] > 30] == ["boxes", "scores"]
    graph = onnx.load(tmp_path / "out.onnx").graph
    assert [output.name for output in graph.output] == ["y"]
    assert not {"s", "scores", "boxes"} & {node.input[0] for node in graph.node if node.op_type == "QuantizeLinear"}


def test_layers_in_a_loop_are_quantized(quantize, tmp_path):
    text = """(float[1,16,8,8] x) => (float[1,16,8,8] y) <int64 three = {3}, bool yes = {1}> {
        y = Loop(three, yes, x) <body = b (int64 i, bool go, float[1,16,8,8] v) => (bool on, float[1,16,8,8] next) {
            on = Identity(go) c = Conv<pads=[1,1,1,1]>(v, w) next = Tanh(c) }> }"""
    save(tmp_path / "m.onnx", text, w=kernel(16, 16))
    np.save(tmp_path / "x.npy", RANDOM.normal(size=(12, 16, 8, 8)).astype("f"))
    result = quantize(tmp_path / "m.onnx", "--data", tmp_path / "x.npy", "--precision", "int8")
    assert result["int8_share"] == 1 and 25 < result["outputs"][0]["sqnr_db"] < 50


def test_a_few_bad_images_are_named_and_many_are_an_error(quantize, tare, tmp_path):
    images = shutil.copytree(EXAMPLE / "images", tmp_path / "images")
    (images / "notes.txt").write_text("not a sample")
    (images / "00.png").write_bytes((images / "00.png").read_bytes()[:100])
    result = quantize(UPSCALER[0], "--data", images, "--fast")
    assert any("00.png" in warning for warning in result["warnings"])
    assert result["samples"]["fitted"] + result["samples"]["held_out"] == 15
    for path in sorted(images.glob("*.png"))[:8]:
        path.write_bytes(b"")
    assert (
        "Too many samples are bad"
        in tare("quantize", UPSCALER[0], "--data", images, "-o", tmp_path / "o", code=2).stderr
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--keep-float", "cc"], "'cc'"),
        (["--int8-share", "90"], "Give a share from 0 to 1"),
        (["--int8-share", "0.9", "--precision", "int8"], "Give only one of them"),
        (["--min-psnr", "40"], "needs an image output"),
        (["--min-agreement", "0.9"], "needs classes or detections"),
        (["--output-kind", "z=image"], "the measured outputs are: y"),
        (["--output-kind", "image"], "cannot be read as image"),
        (["--samples", "0"], "give a number above 0"),
        (["--tune"], "Add --target onnxruntime"),
        (["--json", "out.onnx"], "two outputs have this name"),
    ],
)
def test_bad_options(tare, chain, tmp_path, words, message):
    assert message in tare("quantize", *chain, "-o", "out.onnx", *words, code=2, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())


def test_bad_models_and_missing_data(quantize, tare, chain, tmp_path):
    quantize(*chain, "--fast")
    (tmp_path / "cut.onnx").write_bytes(chain[0].read_bytes()[:5000])
    for model, message in [("out.onnx", "already quantized"), ("cut.onnx", "cut.onnx"), ("none.onnx", "none.onnx")]:
        assert message in tare("quantize", tmp_path / model, *chain[1:], "-o", tmp_path / "o.onnx", code=2).stderr
    assert "--data" in tare("quantize", chain[0], "-o", tmp_path / "o.onnx", code=2).stderr
    before = chain[0].read_bytes()
    tare("quantize", *chain, "-o", chain[0], code=2)
    assert chain[0].read_bytes() == before and not (tmp_path / "o.onnx").exists()


def test_a_full_disk_keeps_the_old_output(tare, tmp_path):
    save(tmp_path / "m.onnx", "(float[1,512,1,1] x) => (float[1,512,1,1] y) { y = Conv(x, w) }", w=kernel(512, 512, 1))
    np.save(tmp_path / "x.npy", RANDOM.normal(size=(8, 512, 1, 1)).astype("f"))
    (tmp_path / "out.onnx").write_text("old")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    done = tare("quantize", "m.onnx", "--data", "x.npy", "-o", "out.onnx", code=2, cwd=tmp_path, preexec_fn=limit)
    assert "out.onnx" in done.stderr and (tmp_path / "out.onnx").read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 3


def test_a_terminal_shows_progress_and_ctrl_c_leaves_nothing(tmp_path):
    terminal, attached = os.openpty()
    (tmp_path / "list.txt").write_text(f"{EXAMPLE}/images/00.png\n" * 20_000)
    words = ("quantize", UPSCALER[0], "--data", "list.txt", "--samples", "all", "-o", "out.onnx")
    process = subprocess.Popen([TARE, *words], stderr=attached, cwd=tmp_path)
    os.close(attached)
    shown = b""
    while b"calibrating" not in shown:
        shown += os.read(terminal, 4096)
    process.send_signal(signal.SIGINT)
    while b"interrupted" not in shown:
        shown += os.read(terminal, 4096)
    assert process.wait() == 130 and [path.name for path in tmp_path.iterdir()] == ["list.txt"]


@pytest.mark.parametrize(("rows", "op"), [("6", "Gemm"), ("n", "MatMul")])
def test_a_bias_joins_its_matmul_where_shapes_are_fixed(quantize, tmp_path, rows, op):
    text = f"(float[2,{rows},32] x) => (float[2,{rows},32] y) {{ p = MatMul(x, w) y = Add(b, p) }}"
    save(tmp_path / "m.onnx", text, w=kernel(32, 32, 1)[..., 0, 0], b=RANDOM.normal(size=32).astype("f"))
    np.save(tmp_path / "x.npy", RANDOM.normal(size=(32, 6, 32)).astype("f"))
    result = quantize(tmp_path / "m.onnx", "--data", tmp_path / "x.npy")
    assert precisions(result) == {"p": "int8"} and result["outputs"][0]["sqnr_db"] > 30
    assert {node.name: node.op_type for node in onnx.load(tmp_path / "out.onnx").graph.node}["p"] == op


@pytest.mark.parametrize("target", ["tensorrt", "onnxruntime"])
def test_a_range_that_a_held_out_sample_passes_costs_only_its_own_layer(quantize, tmp_path, target):
    """The first branch matters least on the fitted samples, so it would be the last to leave INT8."""
    inputs = ", ".join(f"float[1,32,24,24] x{i}" for i in range(6))
    layers = " ".join(f"c{i} = Conv<pads=[1,1,1,1]>(x{i}, w{i})" for i in range(6))
    text = f"({inputs}) => (float[1,32,24,24] y) {{ {layers} y = Sum(c0, c1, c2, c3, c4, c5) }}"
    save(tmp_path / "model.onnx", text, **{f"w{i}": kernel(32, 32) * (1 if i else 0.5) for i in range(6)})
    arrays = {f"x{i}": RANDOM.normal(size=(20, 32, 24, 24)).astype("f") for i in range(6)}
    arrays["x0"][7, :4] *= 6  # one of the four that are held out
    np.savez(tmp_path / "x.npz", **arrays)
    result = quantize(tmp_path / "model.onnx", "--data", tmp_path / "x.npz", "--target", target, "--min-sqnr", 30)
    assert [name for name, precision in precisions(result).items() if precision != "int8"] == ["c0"]


def test_odd_channel_counts_are_padded_without_a_trace_in_results_or_comparisons(quantize, tare, tmp_path):
    text = """(float[n,46,24,24] x) => (float[n,34,24,24] y) {
        a = Conv<pads=[1,1,1,1]>(x, wa, b) r = Relu(a) y = Conv<pads=[1,1,1,1]>(r, wy) }"""
    save(tmp_path / "m.onnx", text, wa=kernel(46, 46), wy=kernel(34, 46), b=RANDOM.normal(size=46).astype("f"))
    x = RANDOM.normal(size=(8, 46, 24, 24)).astype("f")
    np.save(tmp_path / "x.npy", x)
    given, out = (tmp_path / "m.onnx", "--data", tmp_path / "x.npy"), tmp_path / "out.onnx"
    seen = []
    for precision in ("int8", "auto"):
        quantize(*given, "--target", "onnxruntime", "--precision", precision)
        tare("compare", given[0], out, *given[1:], "--json", tmp_path / "c.json")
        layers = json.loads((tmp_path / "c.json").read_text())["layers"]
        shapes = {tuple(weight.dims[:2]) for weight in onnx.load(out).graph.initializer if len(weight.dims) == 4}
        seen.append((shapes, onnxruntime.InferenceSession(out).run(None, {"x": x})[0], layers))
    assert [shapes for shapes, _, _ in seen] == [{(46, 46), (34, 46)}, {(48, 48), (40, 48)}]
    np.testing.assert_array_equal(seen[0][1], seen[1][1])
    assert seen[0][2] == seen[1][2] and all(layer["weights_db"] for layer in seen[1][2])


@pytest.mark.parametrize("low", [-1, -0.9, -0.7, -np.inf])
def test_onnxruntime_loads_a_convolution_before_a_clip_below_zero(quantize, tmp_path, low):
    text = "(float[n,16,8,8] x) => (float[n,16,8,8] y) { a = Conv(x, w) c = Clip(a, low, high) y = Conv(c, w) }"
    save(tmp_path / "m.onnx", text, w=kernel(16, 16, 1), low=np.float32(low), high=np.float32(2))
    np.save(tmp_path / "x.npy", RANDOM.normal(size=(8, 16, 8, 8)).astype("f"))
    options = ("--target", "onnxruntime", "--precision", "int8", "--fast")
    assert quantize(tmp_path / "m.onnx", "--data", tmp_path / "x.npy", *options)["outputs"][0]["sqnr_db"] > 25
