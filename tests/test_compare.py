"""`tare compare`: faults are planted in other tools' models, and must be found."""

import json
import shlex
import shutil
import struct
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from compared_models import (
    LAYERS,
    constant,
    quantized_alone,
    renamed,
    set_constant,
    with_scale_fault,
    write_versions,
)
from onnxruntime import quantization as ortq
from onnxruntime.transformers.float16 import convert_float_to_float16
from rule_cases import f32, model, pair


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    return write_versions(tmp_path_factory.mktemp("versions"))


@pytest.fixture
def compare(tare, tmp_path, versions):
    """Takes models or paths, and options. Returns the JSON, with the printed text under "text"."""

    def run(*arguments, data=versions.data, code=0):
        arguments = list(arguments)
        for index, argument in enumerate(arguments):
            if isinstance(argument, onnx.ModelProto):
                arguments[index] = tmp_path / f"model{index}.onnx"
                onnx.save(argument, arguments[index])
        done = tare("compare", *arguments, "--data", data, "--json", tmp_path / "result.json", code=code)
        return json.loads((tmp_path / "result.json").read_text()) | {"text": done.stdout}

    return run


def outputs_of(made, feeds):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(made.SerializeToString() if isinstance(made, onnx.ModelProto) else made, options)
    return np.concatenate([session.run(None, feed)[0] for feed in feeds])


def write_table(path, scales):
    lines = [f"{name}: {struct.pack('>f', scale).hex()}" for name, scale in scales.items()]
    path.write_text("\n".join(["TRT-8601-EntropyCalibration2", *lines, ""]))
    return path


@pytest.mark.parametrize("form", ["qdq", "symmetric", "operators", "dynamic", "half"])
def test_every_form_is_paired_and_explained(compare, versions, form):
    result = compare(versions.float, getattr(versions, form), "--output-kind", "other")
    rows = {row["name"]: row for row in result["layers"]}
    assert result["unpaired"] == {"reference": [], "other": []}
    assert result["unexplained"] < 0.01 and not result["rescaled"]
    assert {rows[name]["precision"] for name in LAYERS} == {"fp16" if form == "half" else "int8"}
    assert all(30 < rows[name]["weights_db"] < 90 and rows[name]["accumulated_db"] > 20 for name in LAYERS)
    assert [row["share"] for row in result["layers"]] == sorted((row["share"] for row in rows.values()), reverse=True)
    # Independent errors add up to the whole.
    together = -10 * np.log10(sum(10 ** (-row["alone_db"] / 10) for row in rows.values()))
    assert together == pytest.approx(result["outputs"][0]["sqnr_db"], abs=3)


def test_output_measures_match_numpy(compare, versions):
    want, got = outputs_of(versions.float, versions.feeds), outputs_of(versions.symmetric, versions.feeds)
    output = compare(versions.float, versions.symmetric, "--output-kind", "y=other")["outputs"][0]
    assert output["raw_sqnr_db"] == pytest.approx(
        10 * np.log10(want.var(1).mean() / np.mean((got - want) ** 2)), abs=0.1
    )
    assert output["largest_error"] == pytest.approx(np.abs(got - want).max(), rel=0.05)
    assert output["cosine"] == pytest.approx(np.vdot(want, got) / np.linalg.norm(want) / np.linalg.norm(got), abs=1e-5)
    assert output["mean_shift"] == pytest.approx((got - want).mean(0), abs=5e-3)
    assert output["worst_samples"][0]["sample"].endswith(
        f"{np.argmax(((got - want) ** 2).mean(1) / want.var(1)):02}.npz"
    )


@pytest.mark.parametrize("form", ["qdq", "symmetric"])
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize(
    ("factor", "cause", "words"), [(1 / 30, "clipping", "saturates"), (30, "rounding", "too large")]
)
def test_a_wrong_scale_is_ranked_first_whatever_the_names(compare, versions, form, layer, factor, cause, words):
    result = compare(versions.float, renamed(with_scale_fault(getattr(versions, form), layer, factor)))
    worst = result["layers"][0]
    assert (worst["name"], worst["confirmed"]) == (layer, True)
    assert worst["share"] > 0.8 and worst["from"][cause] > 0.8
    assert words in result["diagnosis"][0] and result["diagnosis"][0] in result["text"]


def test_wrong_weights_are_told_from_activations(compare, versions):
    result = compare(versions.float, with_scale_fault(versions.symmetric, "third", 1.5, side=1))
    worst = result["layers"][0]
    assert worst["name"] == "third" and worst["from"]["weights"] > 0.95
    assert worst["weights_db"] == pytest.approx(6, abs=0.2)


def test_shares_agree_with_quantizing_one_layer_at_a_time(compare, versions, tmp_path):
    folded = onnx.load(versions.folded)
    inputs = [node.input[0] for name in LAYERS for node in folded.graph.node if node.name == name]
    scales = dict(zip(inputs, [0.03, 0.5, 0.1, 0.8, 0.3], strict=True))
    want = outputs_of(folded, versions.feeds)
    errors = {name: outputs_of(quantized_alone(folded, name, scales), versions.feeds) - want for name in LAYERS}
    real = {name: 10 * np.log10(want.var(1).mean() / np.mean(error**2)) for name, error in errors.items()}
    result = compare(versions.folded, "--table", write_table(tmp_path / "t.cache", scales), "--output-kind", "other")
    assert [row["name"] for row in result["layers"]] == sorted(real, key=real.get)
    assert [row["alone_db"] for row in result["layers"]] == pytest.approx(sorted(real.values()), abs=3)
    assert result["remedy"].startswith("tare calibrate")


def test_equalized_channels_are_no_error(compare, versions, tmp_path):
    made, gains = onnx.load(versions.folded), f32(np.geomspace(0.2, 5, 16))
    fourth, last = (next(node for node in made.graph.node if node.name == name) for name in LAYERS[3:])
    set_constant(made, fourth.input[1], constant(made, fourth.input[1]) * gains[:, None, None, None])
    set_constant(made, last.input[1], constant(made, last.input[1]) / np.repeat(gains, 36))
    onnx.save(made, tmp_path / "equalized.onnx")
    reader = SimpleNamespace(get_next=iter([*versions.feeds, None]).__next__)
    ortq.quantize_static(tmp_path / "equalized.onnx", tmp_path / "q.onnx", reader, per_channel=True)
    result = compare(versions.float, with_scale_fault(tmp_path / "q.onnx", "third", 5))
    assert result["rescaled"] and result["unexplained"] < 0.1 and result["layers"][0]["name"] == "third"
    last = next(row for row in result["layers"] if row["name"] == "last")
    assert last["weights_db"] > 30 and last["accumulated_db"] > 15


def test_a_changed_operator_is_not_blamed_on_rounding(compare, versions):
    made = onnx.load(versions.symmetric)
    next(node for node in made.graph.node if node.name == "skip").op_type = "Sub"
    result = compare(versions.float, made)
    assert result["unexplained"] > 0.9 and "at the input of 'fourth'" in result["diagnosis"][0]


def test_a_layer_without_partner_is_listed(compare, versions):
    made = onnx.load(versions.float)
    next(node for node in made.graph.node if node.name == "third").CopyFrom(
        onnx.helper.make_node("Identity", ["r2"], ["c3"], "gone")
    )
    assert compare(versions.float, made)["unpaired"] == {"reference": ["third"], "other": []}
    assert "Only in" in compare(made, versions.float)["text"]


def test_alone_a_model_is_its_own_reference_and_the_remedy_works(compare, tare, versions, tmp_path):
    result = compare(with_scale_fault(versions.symmetric, "fourth", 0.03))
    assert result["layers"][0]["name"] == "fourth" and result["outputs"][0]["sqnr_db"] < 10
    tare(*shlex.split(result["remedy"])[1:], cwd=tmp_path)
    assert compare(versions.float, tmp_path / "model0.mended.onnx")["outputs"][0]["sqnr_db"] > 20


def test_a_qat_export_with_casts_and_unfolded_batch_norm(compare, versions):
    made = onnx.load(versions.float)
    nodes = []
    for node in made.graph.node:
        for side, name in enumerate(node.input[:2] if node.name in LAYERS else []):
            scale = np.abs(constant(made, name)).max() / 127 if side else 0.001 if node.name == "third" else 0.15
            node.input[side] = read = f"{node.name}{side}"
            set_constant(made, f"{read}s", f32(scale))
            nodes += [
                onnx.helper.make_node("QuantizeLinear", [name, f"{read}s", "middle"], [f"{read}q"]),
                onnx.helper.make_node("Cast", [f"{read}q"], [f"{read}c"], to=onnx.TensorProto.INT8),
                onnx.helper.make_node("DequantizeLinear", [f"{read}c", f"{read}s", "middle"], [read]),
            ]
        nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
    set_constant(made, "middle", np.int8(0))
    del made.graph.node[:]
    made.graph.node.extend(nodes)
    result = compare(versions.folded, renamed(made))
    assert result["layers"][0]["name"] == "third" and result["unexplained"] < 0.01
    assert {row["name"]: row["precision"] for row in result["layers"]} == dict.fromkeys(LAYERS, "int8")
    assert all(row["weights_db"] > 30 for row in result["layers"])


@pytest.mark.parametrize("maker", ["peer", "peer alone", "--fast", "--target onnxruntime"])
def test_spelled_out_arithmetic_is_paired_whoever_quantized_it(compare, tare, versions, tmp_path, maker):
    body = """[first] c = Conv(x, w) a = Add(c, three) k = Clip(a, zero, six) m = Mul(c, k) h = Div(m, six)
        g = Mul(h, gain) t = Add(g, shift) u = Mul(t, gain) v = Add(u, shift) [second] y = Conv(v, w)"""
    numbers = {"three": 3, "zero": 0, "six": 6, "gain": 1.5, "shift": 0.25}
    numbers["w"] = np.random.default_rng(0).normal(0, 2, (3, 3, 1, 1))
    made = model("(float[1,3,12,12] x) => (float[1,3,12,12] y)", body, 17, **{k: f32(v) for k, v in numbers.items()})
    source, other = tmp_path / "float.onnx", tmp_path / "other.onnx"
    onnx.save(made, source)
    if maker.startswith("peer"):
        reader = SimpleNamespace(get_next=iter([*versions.feeds, None]).__next__)
        ortq.quantize_static(source, other, reader, activation_type=ortq.QuantType.QUInt8)
    else:
        tare("quantize", source, "--data", versions.data, "-o", other, "--precision", "int8", *maker.split())
    result = compare(*[source] * (maker != "peer alone"), other, "--output-kind", "other")
    assert result["unexplained"] < 0.05 and result["outputs"][0]["sqnr_db"] > 20


def test_a_discrete_output_is_judged_by_what_enters_it(compare, versions):
    def deciding(made):
        made.graph.node.append(onnx.helper.make_node("ArgMax", ["y"], ["best"], axis=1))
        made.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("best", onnx.TensorProto.INT64, [1, 1]))
        return made

    spoiled = renamed(deciding(with_scale_fault(versions.qdq, "second", 0.03)))
    result = compare(deciding(onnx.load(versions.float)), spoiled, "--atol", 0, code=1)
    assert [(output["name"], output["measured"]) for output in result["outputs"]] == [("y", True), ("best", False)]
    assert result["layers"][0]["name"] == "second" and result["outputs"][1]["beyond_tolerance"] > 0


def test_fp16_overflow_names_the_first_node(compare):
    body = """[big] c = Conv(x, w) [square] p = Mul(c, c) m = ReduceMean<axes=[1]>(p) r = Sqrt(m) y = Div(c, r)"""
    weight = f32(np.random.default_rng(0).normal(0, 200, (8, 3, 1, 1)))
    made = model("(float[1,3,12,12] x) => (float[1,8,12,12] y)", body, 17, w=weight)
    result = compare(made, convert_float_to_float16(onnx.ModelProto.FromString(made.SerializeToString())))
    assert result["layers"][0]["name"] == "square" and "'p' overflows FP16" in result["diagnosis"][0]
    assert "--precision fp16" in result["remedy"]


def test_a_wiped_out_tensor_is_found_where_gradients_are_blind(compare):
    body = pair("x", "wiped", "huge, z") + "[norm] n = InstanceNormalization(wiped, ones, ones) t0 = Relu(n)"
    for i in range(8):
        body += pair(f"t{i}", f"d{i}", "coarse, z") + f"[later{i}] t{i + 1} = Mul(d{i}, gain)"
    constants = {"huge": f32(100), "coarse": f32(0.2), "ones": f32([1] * 3), "gain": f32(1.07)}
    result = compare(model("(float[1,3,12,12] x) => (float[1,3,12,12] t8)", body, **constants))
    assert result["layers"][0]["name"] == "norm"


def test_large_errors_that_cancel_are_not_blamed(compare):
    body = pair("x", "a", "coarse, z") + "[up] u = Mul(a, gain) n = Neg(x)" + pair("n", "e", "coarse, z")
    body += (
        "[down] d = Mul(e, gain) t = Tanh(x)" + pair("t", "c", "fine, z") + "[real] r = Mul(c, gain) y = Sum(u, d, r)"
    )
    constants = {"coarse": f32(0.2), "fine": f32(0.1), "gain": f32(1.5)}
    layers = compare(model("(float[1,3,12,12] x) => (float[1,3,12,12] y)", body, **constants))["layers"]
    assert layers[0]["name"] == "real" and layers[0]["share"] > 0.6
    assert layers[1]["alone_db"] == pytest.approx(layers[0]["alone_db"] - 6, abs=1.5)


def test_a_second_fault_shows_behind_wiped_out_scores(compare):
    def detector(scale):
        body = "r = Reshape(x, rows)" + pair("r", "d", "scale, z") + "[boxes] m = MatMul(d, w1) e = Add(m, middle)"
        body += "l = MatMul(r, w2) p = Sigmoid(l) [joined] j = Concat<axis=2>(e, p)" + pair("j", "y", "pixels, z")
        rng = np.random.default_rng(0)
        constants = {"w1": f32(rng.normal(0, 8, (12, 4))), "w2": f32(rng.normal(size=(12, 8))), "middle": f32(200)}
        constants |= {"rows": np.array([1, 36, 12]), "scale": f32(scale), "pixels": f32(3)}
        return model("(float[1,3,12,12] x) => (float[1,36,12] y)", body, **constants)

    assert compare(detector(0.03), "--output-kind", "detections")["layers"][0]["name"] == "joined"
    diagnosis = compare(detector(0.9), "--output-kind", "detections")["diagnosis"]
    assert {line.split("'")[1] for line in diagnosis} == {"boxes", "joined"}


def test_a_wrong_scale_is_named_even_where_another_layer_does_more_harm(compare):
    body = pair("x", "a", "coarse, z") + "[loud] u = Mul(a, gain) t = Tanh(x)" + pair("t", "c", "coarse, z")
    body += "[quiet] r = Mul(c, half) y = Add(u, r)"
    constants = {"coarse": f32(0.8), "gain": f32(1.5), "half": f32(0.5)}
    worst, lesser = compare(model("(float[1,3,12,12] x) => (float[1,3,12,12] y)", body, **constants))["diagnosis"]
    assert worst.startswith("'loud' causes") and lesser.startswith("Also, at 'quiet', the scale of the tensor 't' is")


def test_of_two_readers_the_one_behind_a_concat_comes_second(compare):
    body = pair("x", "d") + "j = Concat<axis=1>(d, x) [joint] u = Conv(j, w1) [sole] v = Conv(d, w2) y = Add(u, v)"
    constants = {"w1": f32(np.ones((3, 6, 1, 1))), "w2": f32(np.ones((3, 3, 1, 1)))}
    worst = compare(model("(float[1,3,12,12] x) => (float[1,3,12,12] y)", body, **constants))["layers"][0]
    assert (worst["name"], worst["activation"]["also_read_by"]) == ("sole", ["joint"])


def test_a_fault_within_a_branch_is_found(compare):
    def branching(first, second):
        taken = f"t () => (float[1,4,12,12] o) {{ {first} [one] c = Conv(a, w1) {second} [two] o = Conv(d, w2) }}"
        other = "e () => (float[1,4,12,12] u) { u = Conv(x, w1) }"
        body = f"m = ReduceMax<keepdims=0>(x) k = Greater(m, fine) y = If<then_branch={taken}, else_branch={other}>(k)"
        rng = np.random.default_rng(0)
        constants = {"w1": f32(rng.normal(size=(4, 3, 1, 1))), "w2": f32(rng.normal(size=(4, 4, 1, 1)))}
        constants |= {"fine": f32(0.03), "coarse": f32(1), "z": np.int8(0)}
        return model("(float[1,3,12,12] x) => (float[1,4,12,12] y)", body, 17, **constants)

    spoiled = branching(pair("x", "a", "fine, z"), pair("c", "d", "coarse, z"))
    set_constant(spoiled, "w1", constant(spoiled, "w1") * f32(1.001))
    layers = compare(branching("a = Identity(x)", "d = Identity(c)"), spoiled)["layers"]
    assert [row["name"] for row in layers[:2]] == ["two", "one"] and layers[0]["share"] > 0.9
    assert layers[1]["from"]["weights"] > 0


def test_tolerances_make_it_a_check(compare, versions):
    difference = np.abs(outputs_of(versions.float, versions.feeds) - outputs_of(versions.symmetric, versions.feeds))
    models = versions.float, versions.symmetric
    assert "Passed." in compare(*models, "--atol", difference.max() * 1.1, "--min-sqnr", 15)["text"]
    failed = compare(*models, "--atol", np.median(difference), code=1)
    assert failed["outputs"][0]["beyond_tolerance"] == pytest.approx(difference.size / 2, abs=15)
    assert "below --min-sqnr 60" in compare(*models, "--min-sqnr", 60, code=1)["text"]
    assert compare(*models, "--rtol", 1e-4, code=1)["passed"] is False
    assert "agree" in compare(versions.float, versions.folded, "--atol", 1e-4)["text"]


def test_any_thread_count_gives_the_same_result(compare, versions):
    assert compare(versions.float, versions.qdq, "--threads", 1) == compare(
        versions.float, versions.qdq, "--threads", 3
    )


def polygraphy(*arguments):
    program = "from polygraphy.tools._main import main; raise SystemExit(main())"
    subprocess.run(
        [sys.executable, "-c", program, "run", "--onnxrt", *map(str, arguments)], check=True, capture_output=True
    )


def test_polygraphy_reads_our_inputs_and_we_find_the_fault_in_its_outputs(compare, tare, versions, tmp_path):
    inputs, outputs, marked = tmp_path / "in.json", tmp_path / "out.json", tmp_path / "marked.onnx"
    tare("compare", versions.float, "--data", versions.data, "--save-inputs", inputs)
    onnx.save(with_scale_fault(versions.symmetric, "third", 0.03), tmp_path / "engine.onnx")
    tare("compare", tmp_path / "engine.onnx", "--mark", marked)
    assert [output.name for output in onnx.load(marked).graph.output] == ["y", "r1", "r2", "p", "f"]
    polygraphy(marked, "--load-inputs", inputs, "--save-outputs", outputs)
    result = compare(versions.symmetric, "--outputs", outputs, data=inputs)
    assert result["samples"] == 12 and result["outputs"][0]["sqnr_db"] < 15
    assert result["layers"][0]["name"] == "third" and "'p'" in result["diagnosis"][0]
    assert compare(tmp_path / "engine.onnx", "--outputs", outputs)["outputs"][0]["sqnr_db"] > 30


def test_we_read_polygraphys_own_inputs(compare, versions, tmp_path):
    inputs, outputs = tmp_path / "in.json", tmp_path / "out.json"
    polygraphy(versions.float, "--iters", 3, "--save-inputs", inputs, "--save-outputs", outputs)
    assert compare(versions.float, "--outputs", outputs, "--atol", 1e-4, data=inputs)["samples"] == 3


def test_a_marked_model_builds(tare, versions, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    from rtx_builder import build

    tare("check", versions.symmetric, "--fix", "-o", tmp_path / "legal.onnx")
    tare("compare", tmp_path / "legal.onnx", "--mark", tmp_path / "marked.onnx")
    assert build(tmp_path / "marked.onnx", {}) is not None


def test_outputs_from_trtexec_and_numpy(compare, versions, tmp_path):
    want = outputs_of(versions.float, versions.feeds)
    (tmp_path / "saved").mkdir()
    for index, row in enumerate(want):
        np.savez(tmp_path / f"saved/{index:02}.npz", y=row[None] + f32(0.25), stray=row)
    result = compare(versions.float, "--outputs", tmp_path / "saved")
    assert result["outputs"][0]["mean_shift"] == pytest.approx([0.25] * 40, abs=1e-4)
    assert result["unpaired"]["other"] == ["stray"]

    def exported(values):
        text = ", ".join(map(str, values))
        (tmp_path / "o.json").write_text(
            f'[\n  {{ "name" : "y"\n  , "dimensions" : "1x40"\n  , "values" : [ {text} ]\n  }}\n]'
        )
        return tmp_path / "o.json"

    result = compare(versions.float, "--outputs", exported(want[0]), "--atol", 1e-4)
    assert result["samples"] == 1 and "the first 1 are compared" in result["warnings"][0]
    result = compare(versions.float, "--outputs", exported(["-nan", "inf", *want[0, 2:]]), "--atol", 1e-4, code=1)
    assert result["outputs"][0]["beyond_tolerance"] == 2


def test_bad_input_is_named(tare, versions, tmp_path):
    def message(*arguments):
        return tare("compare", *arguments, "--data", versions.data, code=2).stderr

    assert "nothing to compare it with" in message(versions.float)
    assert "only one of" in message(versions.float, versions.qdq, "--table", "t")
    assert str(versions.qdq) in message(versions.float, versions.qdq, "--report", versions.qdq)
    assert "give image" in message(versions.qdq, "--output-kind", "sound")
    onnx.save(model("(float[2] a, float[2] c) => (float[2] y)", "y = Add(a, c)"), tmp_path / "two.onnx")
    assert "two.onnx: its inputs are" in message(versions.float, tmp_path / "two.onnx")
    for content, words in {
        "{": "is not what Polygraphy",
        "[]": "holds no samples",
        "[" * 10**5: "nested too deeply",
        '[{"y": {"array": "???"}}]': "not in base 64",
        '[{"y": {"array": [0, 99999999999999]}}]': "is cut short",
        '[{"y": {"array": "AAAA"}}]': "out.json: 'y'",
        '[{"name": "q", "dimensions": "1", "values": [1]}]': "holds q, but the model's outputs are y",
    }.items():
        (tmp_path / "out.json").write_text(content)
        assert words in message(versions.float, "--outputs", tmp_path / "out.json")


def test_the_badly_calibrated_public_model_saturates_at_its_logits(compare, shared, corpus_samples):
    path, data = shared / "corpus/models/qdq_mobilenetv2_perchannel.onnx", corpus_samples("cls_mobilenetv2")
    result = compare(path, "--samples", 8, data=f"image={data}")
    assert "the output 'class_logits' saturates" in result["diagnosis"][0]


@pytest.mark.full
@pytest.mark.parametrize("maker", ["ort-cpu-minmax", "tensorrt", "onnxruntime"])
def test_rounding_explains_the_error_of_every_real_model(compare, tare, shared, corpus_samples, tmp_path, maker):
    from corpus import entries

    few, other = tmp_path / "few", tmp_path / "other.onnx"
    for name, entry in entries().items():
        shutil.rmtree(few, ignore_errors=True)
        few.mkdir()
        for path in sorted(corpus_samples(name).iterdir())[:4]:
            shutil.copy(path, few)
        if maker.startswith("ort"):
            peers = [sys.executable, "-B", shared / "yardstick/peers.py"]
            subprocess.run([*peers, maker, entry.model, few, other], check=True, capture_output=True)
        else:
            tare("quantize", entry.model, "--data", few, "-o", other, "--target", maker, "--precision", "int8")
        assert compare(entry.model, other, "--samples", 1, data=few)["unexplained"] < 0.4, name


def test_a_large_image_is_looked_into_by_windows(compare, tmp_path):
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, 0.4, (2, 2, 3, 3)).astype("f") for name in ("wa", "wy")}
    weights |= {"fine": f32(0.02), "coarse": f32(0.2), "zero": np.int8(0)}
    signature = "(float[1,2,h,w] x) => (float[1,2,h,w] y)"
    plain = model(signature, "a = Conv<pads=[1,1,1,1]>(x, wa) y = Conv<pads=[1,1,1,1]>(a, wy)", **weights)
    body = pair("x", "xd", "fine, zero") + "a = Conv<pads=[1,1,1,1]>(xd, wa)" + pair("a", "ad", "coarse, zero")
    rounded = model(signature, body + "y = Conv<pads=[1,1,1,1]>(ad, wy)", **weights)
    image = random.random((1, 2, 1100, 1000), "f")
    image[..., :8, :8] = 9  # clipped, and in no window
    np.save(tmp_path / "x.npy", image)
    result = compare(plain, rounded, data=tmp_path / "x.npy")
    assert result["outputs"][0]["largest_error"] > 3
    worst, other = result["layers"]
    assert worst["share"] > 0.9 and worst["activation"]["name"] == "a" and other["activation"]["clipped"] == 0
