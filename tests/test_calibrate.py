"""`tare calibrate`, statistics and shards, tables into `tare quantize`, and the verdict on the data."""

import json
import os
import shutil
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization.CalTableFlatBuffers.TrtTable import TrtTable
from PIL import Image

TABLES = ["tensorrt.cache", "calibration.flatbuffers", "calibration.cache", "calibration.json"]
VERSION = ("--tensorrt-version", "8.5.3")
COLOUR = np.array([0.55, 0.45, 0.35]).reshape(1, 3, 1, 1)


def photos(count, seed=0):
    """Smooth reddish images from 0 to 1."""
    rng = np.random.default_rng(seed)
    coarse = rng.normal(size=(count, 1, 4, 4)) * 0.2 + rng.normal(size=(count, 3, 4, 4)) * 0.05
    return np.clip(np.kron(coarse, np.ones((4, 4))) + COLOUR, 0, 1).astype(np.float32)


def network(stem="plain", seed=0):
    """Three layers, for `photos`. The stem holds a normalizer, a BatchNormalization, or neither."""
    rng = np.random.default_rng(seed)
    values = {"w1": rng.normal(size=(16, 3, 3, 3)) * 0.3, "b1": rng.normal(size=16) * 0.3, "mean": COLOUR}
    values |= {"w2": rng.normal(size=(16, 16, 3, 3)) * 0.1, "w3": rng.normal(size=(16, 16, 1, 1)) * 0.3}
    values["w2"][0] *= 30  # one loud channel, which makes the last layer's input hard to quantize
    values["w3"][:, 0] /= 30
    windows = np.lib.stride_tricks.sliding_window_view(photos(64, 9), (3, 3), (2, 3))
    trained = np.einsum("nchwij,kcij->knhw", windows, values["w1"]).reshape(16, -1)
    values |= {"one": np.ones(16), "mu": trained.mean(1) + values["b1"], "var": trained.var(1)}
    steps = [("Sub", "centred", ["mean"])] * (stem == "normalizer") + [("Conv", "first", ["w1", "b1"])]
    steps += [("BatchNormalization", "normed", ["one", "b1", "mu", "var"])] * (stem == "norm")
    steps += [("Relu", "a:0", []), ("Conv", "second", ["w2"]), ("Relu", "b", []), ("Conv", "last", ["w3"])]
    steps += [("Flatten", "flat", []), ("Tanh", "y", [])]
    nodes, x = [], "x"
    for op, name, constants in steps:
        nodes.append(helper.make_node(op, [x, *constants], [name], name=f"/{name}"))
        x = name
    used = [numpy_helper.from_array(v.astype("f"), k) for k, v in values.items() if any(k in n.input for n in nodes)]
    ports = [
        helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in [("x", [1, 3, 16, 16]), ("y", [1, 2304])]
    ]
    graph = helper.make_graph(nodes, "net", ports[:1], ports[1:], used)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


@pytest.fixture
def here(tare, tmp_path):
    """Commands that run in the test's folder, with net.onnx and x.npy, where no trtexec is to be found."""
    onnx.save(network("norm"), tmp_path / "net.onnx")
    np.save(tmp_path / "x.npy", photos(40))

    def run(*words, code=0):
        return tare(*words, code=code, cwd=tmp_path, env=os.environ | {"PATH": ""})

    def report(*words, code=0):
        text = run(*words, "--json", "report.json", code=code).stdout
        return json.loads((tmp_path / "report.json").read_text()) | {"text": text}

    def calibrate(*words, data="x.npy", to="out", code=0):
        return report("calibrate", "net.onnx", "--data", data, "-o", to, *words, code=code)

    def ranges(*words):
        shown = json.loads(run("table", "show", *words, "--json").stdout)["tensors"]
        return {name: 127 * entry["scale"] for name, entry in shown.items()}

    def quantize(*words):
        return report("quantize", "net.onnx", "-o", "q.onnx", *words)

    def refusal(*words):
        return run(*words, code=2).stderr

    return SimpleNamespace(run=run, calibrate=calibrate, quantize=quantize, ranges=ranges, refusal=refusal)


def activation_ranges(path):
    model = onnx.load(path)
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    return {n.input[0]: 127 * float(constants[n.input[1]]) for n in model.graph.node if n.op_type == "QuantizeLinear"}


def test_minmax_gives_every_original_tensor_its_largest_magnitude(here, tmp_path):
    report = here.calibrate("--method", "minmax", "--samples", "all", *VERSION)
    model = network("norm")
    names = [node.output[0] for node in model.graph.node]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names[:-1])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    runs = [session.run(names, {"x": x[None]}) for x in photos(40)]
    expected = {name: max(np.abs(run[i]).max() for run in runs) for i, name in enumerate(names)} | {"x": 1}
    for name in TABLES:
        assert here.ranges(f"out/{name}") == pytest.approx(expected, rel=1e-4)
    table = TrtTable.GetRootAs((tmp_path / "out/calibration.flatbuffers").read_bytes())
    assert {table.Dict(i).Key().decode() for i in range(table.DictLength())} == set(expected)
    assert (tmp_path / "out/tensorrt.cache").read_text().startswith("TRT-8503-EntropyCalibration2\n")
    assert "--int8 --fp16 --calib=out/tensorrt.cache" in report["trtexec"]


def test_no_cache_without_a_version_and_a_stale_one_is_named(here, tmp_path):
    assert "--tensorrt-version" in here.calibrate("--fast")["warnings"][0]
    assert not (tmp_path / "out/tensorrt.cache").exists()
    here.calibrate("--fast", *VERSION)
    assert "tensorrt.cache is from an earlier run" in here.calibrate("--fast")["text"]


def test_budget_leaves_the_harmful_layer_out_and_pins_it(here):
    plain = here.calibrate("--fast")["outputs"][0]["sqnr_db"]
    report = here.calibrate("--min-sqnr", plain + 10, *VERSION)
    assert report["outputs"][0]["sqnr_db"] >= plain + 10
    assert "/last" in report["fp16_nodes"]
    assert "/last:fp16" in report["trtexec"]
    assert 0 < report["int8_share"] < 1
    assert not {"last", "flat", "y"} & set(here.ranges("out"))
    layers = here.quantize("--table", "out")["layers"]
    assert [layer["name"] for layer in layers if layer["precision"] != "int8"][-1] == "/last"


def test_a_budget_that_no_table_meets_points_to_quantize(here):
    assert "tare quantize" in here.calibrate("--min-sqnr", 55, code=1)["text"]


@pytest.mark.parametrize("words", ["", "--fast", "--samples 20", "--samples all", "--fast --samples all"])
def test_tables_do_not_depend_on_threads_or_order(here, tmp_path, words):
    np.save(tmp_path / "reversed.npy", photos(40)[::-1])
    here.calibrate("--threads", 1, *words.split(), *VERSION, to="a")
    here.calibrate("--threads", 3, *words.split(), *VERSION, data="reversed.npy", to="b")
    for name in TABLES:
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


@pytest.mark.parametrize("first", [0, 1])
def test_shards_add_up_to_the_same_bytes(here, tmp_path, first):
    here.calibrate("--fast", "--samples", "all", *VERSION)
    for index in range(3):
        here.calibrate("--shard", f"{first + index}/3", to=f"s{index}")
    assert "lack 1 of the 3 shards" in here.run("table", "merge", "s2", "s0", "-o", "part.tare").stdout
    assert "shards: 0 (or 3), " in here.run("table", "show", f"s{1 - first}").stdout
    assert "repeats" in here.refusal("table", "merge", "part.tare", "s0", "-o", "twice.tare")
    here.run("table", "merge", "s1", "part.tare", "-o", "all.tare")
    assert (tmp_path / "all.tare").read_bytes() == (tmp_path / "out/statistics.tare").read_bytes()
    here.run("table", "convert", "all.tare", "--to", "tensorrt", *VERSION, "-o", "all.cache")
    assert (tmp_path / "all.cache").read_bytes() == (tmp_path / "out/tensorrt.cache").read_bytes()


def test_every_method_follows_from_the_statistics(here):
    here.calibrate("--fast")
    derived = {}
    for method in ("minmax", "percentile", "entropy", "mse"):
        here.calibrate("--method", method, "--fast", to=method)
        derived[method] = here.ranges("out/statistics.tare", "--method", method)
        assert derived[method] == pytest.approx(here.ranges(method))
    assert derived["entropy"] != derived["minmax"] != derived["mse"]


def test_a_forgotten_format_is_pointed_out(here):
    here.calibrate("--fast")
    convert = ("table", "convert", "out/statistics.tare", "-o")
    assert "Say which: --to" in here.refusal(*convert, "entropy.tare", "--method", "entropy")
    for name, misleads in (("a.JSON", True), ("a.cache", True), ("a.flatbuffers", True), ("a.tare", False)):
        assert ("it has the input's format" in here.run(*convert, name).stdout) == misleads
    assert "Note" not in here.run(*convert, "a.json", "--to", "json").stdout


def test_damaged_or_foreign_statistics_are_refused(here, tmp_path):
    here.calibrate("--fast")
    good = (tmp_path / "out/statistics.tare").read_bytes()
    flipped = good[:99] + bytes([good[99] ^ 1]) + good[100:]
    for content, words in [
        (good[:-40], "damaged"),
        (flipped, "damaged"),
        (good.replace(b" 1\n", b" 2\n", 1), "version"),
    ]:
        (tmp_path / "bad.tare").write_bytes(content)
        assert words in here.refusal("table", "show", "bad.tare")
    onnx.save(network("norm", seed=1), tmp_path / "other.onnx")
    for option in ("--statistics", "--table"):
        assert "other weights" in here.refusal("quantize", "other.onnx", option, "out", "-o", "q.onnx")
    np.save(tmp_path / "bytes.npy", photos(8) * 255)
    reuse = ("quantize", "net.onnx", "--statistics", "out", "-o", "q.onnx")
    assert "other preprocessing" in here.refusal(*reuse, "--data", "bytes.npy")


def test_statistics_remember_image_options(here, tmp_path):
    (tmp_path / "images").mkdir()
    for index, pixels in enumerate(photos(6)):
        Image.fromarray((pixels.transpose(1, 2, 0) * 255).astype(np.uint8)).save(tmp_path / f"images/{index}.png")
    here.calibrate("--fast", data="images")
    shutil.move(tmp_path / "images", tmp_path / "moved")
    assert here.quantize("--statistics", "out", "--data", "moved")["verified"]
    words = ("quantize", "net.onnx", "--statistics", "out", "--data", "moved", "--channels", "bgr", "-o", "q.onnx")
    assert "other preprocessing" in here.refusal(*words)


@pytest.mark.parametrize("data", [(), ("--data", "x.npy")])
def test_a_table_becomes_a_model_with_its_scales(here, tmp_path, data):
    here.calibrate("--method", "entropy", *VERSION)
    report = here.quantize("--table", "out/tensorrt.cache", "--precision", "int8", *data)
    assert report["int8_share"] == pytest.approx(1)
    assert report["verified"] == bool(data) == ("not verified" not in report["text"])
    table = here.ranges("out")
    assert activation_ranges(tmp_path / "q.onnx") == pytest.approx({n: table[n] for n in ("x", "a:0", "b")}, rel=2e-3)


def test_a_layer_without_a_range_stays_float_unless_data_gives_one(here, tmp_path):
    (tmp_path / "part.cache").write_text("TRT-8503-EntropyCalibration2\nx: 3c010204\na:0: 3d010204\n")
    words = ("--table", "part.cache", "--precision", "int8")
    assert "no range for 'b'" in here.quantize(*words)["layers"][2]["reason"]
    assert here.quantize(*words, "--data", "x.npy")["int8_share"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("calibrate --data x.npy -o out --shard 4/3", "no shard 4/3"),
        ("calibrate --data x.npy -o out --shard 1/", "I/N"),
        ("calibrate --data x.npy -o out --shard 1/2 --samples 5", "--samples"),
        ("calibrate --data x.npy -o net.onnx", "cannot be made a folder"),
        ("calibrate --data x.npy -o out --json x.npy", "would be overwritten"),
        ("calibrate --data x.npy -o out --tensorrt-version 11.0.0", "tare quantize"),
        ("quantize --table t --min-sqnr 30 -o q.onnx", "--data"),
        ("quantize --table t --method mse -o q.onnx", "--statistics"),
    ],
)
def test_bad_options(here, words, message):
    assert message in here.refusal(*words.split(), "net.onnx")


@pytest.mark.parametrize("command", ["calibrate", "quantize"])
def test_sampling_stops_when_ranges_settle(here, tmp_path, command):
    def run(images, *words, fast=("--fast",)):
        np.save(tmp_path / "x.npy", images)
        return (
            here.calibrate(*fast, *words) if command == "calibrate" else here.quantize("--data", "x.npy", *fast, *words)
        )

    report = run(photos(3000))
    assert report["data"]["settled"]
    assert report["samples"]["fitted"] == 16
    assert run(photos(3000), fast=())["samples"]["fitted"] == 128
    assert run(photos(3000), "--samples", 600)["samples"]["fitted"] > 500
    assert "too few samples" in run(photos(3))["text"]
    wild = photos(24) * np.random.default_rng(1).lognormal(sigma=2, size=(24, 1, 1, 1)).astype("f")
    assert not run(wild)["data"]["settled"]


IMAGENET = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).reshape(2, 3, 1, 1)


def imagenet(x):
    return (x - IMAGENET[0]) / IMAGENET[1]


@pytest.mark.parametrize(
    ("stem", "spoil", "words"),
    [
        ("normalizer", lambda x: x * 255, "expects 0 to 1"),
        ("normalizer", imagenet, "the model does that itself"),
        ("normalizer", lambda x: x[:, ::-1], "--channels"),
        ("norm", lambda x: x * 255, "times the contrast"),
        ("norm", lambda x: x - 1, "trained on a mean"),
        ("norm", lambda x: x[:, ::-1], "--channels"),
        ("plain", lambda x: x * 255, "--scale 1/255"),
        ("plain", lambda x: x / 255, "barely responds"),
        ("plain", lambda x: imagenet(imagenet(x)), "normalizing twice"),
        ("plain", lambda x: x * 0, "are constant"),
        ("plain", lambda x: x[np.arange(40) % 4], "repeat another"),
    ],
)
def test_wrong_data_is_named_and_right_data_is_not(here, tmp_path, stem, spoil, words):
    onnx.save(network(stem), tmp_path / "net.onnx")
    right = here.calibrate("--fast", "--samples", "all")["data"]
    assert right["warnings"] == []
    assert right["inputs"]["x"]["means"] == pytest.approx(photos(40).mean((0, 2, 3)), rel=1e-4)
    np.save(tmp_path / "x.npy", spoil(photos(40)).astype("f"))
    assert words in here.calibrate("--fast")["text"]
    assert words in here.quantize("--data", "x.npy", "--fast", "--precision", "int8")["text"]


def test_every_awkward_case_goes_through_a_table(tare, cases, tmp_path):
    for case in sorted(cases.iterdir()):
        tare("calibrate", case / "model.onnx", "--data", case / "data", "-o", tmp_path / case.name)
        tare("quantize", case / "model.onnx", "--table", tmp_path / case.name, "-o", tmp_path / "q.onnx")
        onnx.checker.check_model(tmp_path / "q.onnx", full_check=True)
