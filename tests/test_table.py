"""`tare table`: every format, read and written, against real files and ONNX Runtime's own classes."""

import json
import os
import struct

import numpy as np
import onnx
import onnxruntime
import pytest
import rule_cases as rules
from onnxruntime.quantization.calibrate import CalibrationMethod, TensorData, TensorsData
from onnxruntime.quantization.CalTableFlatBuffers.TrtTable import TrtTable
from onnxruntime.quantization.quant_utils import write_calibration_table
from rule_cases import f32

FORMATS = ["tensorrt", "flatbuffers", "text", "json"]
CACHE = "TRT-8503-EntropyCalibration2\nonnx::Conv_1: 3c010a14\n(Unnamed Layer* 5) [Constant]_output: 0\nx:0: 3c010204\n"
BOUNDS = {"wide low": (-10, 1), "x:0": (-0.5, 2.25)}


@pytest.fixture
def table(tare, tmp_path):
    """Runs `tare table` in the test's folder, where no trtexec is to be found."""
    return lambda *words, code=0: tare("table", *words, code=code, cwd=tmp_path, env=os.environ | {"PATH": ""})


@pytest.fixture
def show(table):
    return lambda path: json.loads(table("show", path, "--json").stdout)


def scales(shown):
    return {name: f32(entry["scale"]) for name, entry in shown["tensors"].items()}


def bounds(shown):
    return {name: (entry["lowest"], entry["highest"]) for name, entry in shown["tensors"].items()}


def cache_scales(text):
    entries = (line.rpartition(": ") for line in text.splitlines()[1:])
    return {name: f32(struct.unpack(">f", bytes.fromhex(bits.zfill(8)))[0]) for name, _, bits in entries}


def round_trips(table, show, tmp_path, path):
    expected = cache_scales(path.read_text())
    assert scales(show(path)) == expected
    for kind in FORMATS:
        table("convert", path, "--to", kind, "-o", "there")
        assert show("there")["format"] == kind
        table("convert", "there", "--to", "tensorrt", "--tensorrt-version", "10.3.0", "-o", "back")
        assert cache_scales((tmp_path / "back").read_text()) == expected


def test_real_caches_survive_every_format(table, show, shared, tmp_path):
    paths = sorted((shared / "tables").glob("*.cache"))
    assert paths
    for path in paths:
        round_trips(table, show, tmp_path, path)


def test_any_scale_survives_every_format(table, show, tmp_path):
    bits = np.random.default_rng(0).integers(0x00800000, 0x7B000000, 2000)
    (tmp_path / "t").write_text(CACHE + "".join(f"t{index}: {value:x}\n" for index, value in enumerate(bits)))
    round_trips(table, show, tmp_path, tmp_path / "t")


def test_onnxruntime_reads_what_tare_writes(table, tmp_path):
    (tmp_path / "old.json").write_text(json.dumps(BOUNDS))
    for kind in FORMATS[1:]:
        table("convert", "old.json", "--to", kind, "-o", kind)
    root = TrtTable.GetRootAs((tmp_path / "flatbuffers").read_bytes())
    entries = [root.Dict(index) for index in range(root.DictLength())]
    assert {entry.Key().decode(): float(entry.Value()) for entry in entries} == {"wide low": 10, "x:0": 2.25}
    assert (tmp_path / "text").read_text() == "wide low 10\nx:0 2.25\n"

    def revive(entry):
        kind = entry.pop("CLS", None)
        if kind == "numpy.array":
            return np.array(entry["data"], entry["dtype"])
        if kind == "CalibrationMethod":
            return CalibrationMethod[entry["value"].partition(".")[2]]
        return {"TensorData": TensorData, "TensorsData": TensorsData, None: dict}[kind](**entry)

    read = json.loads((tmp_path / "json").read_text(), object_hook=revive)
    assert {name: (entry.lowest.item(), entry.highest.item()) for name, entry in read.items()} == BOUNDS


@pytest.mark.parametrize("shape", [(), (1,)])
def test_tare_reads_what_onnxruntime_writes(show, tmp_path, shape):
    written = BOUNDS | {"negative": (-3, -1)}
    arrays = {name: tuple(f32(end).reshape(shape) for end in ends) for name, ends in written.items()}
    data = TensorsData(CalibrationMethod.MinMax, arrays)
    write_calibration_table(data, tmp_path)
    assert bounds(show("calibration.json")) == bounds(show(".")) == written
    for name in "calibration.cache", "calibration.flatbuffers":
        assert bounds(show(name))["x:0"] == (-2.25, 2.25) and "calibration.json" in show(name)["notes"][0]
    (tmp_path / "dicts").write_text("".join(f"{name} {entry.to_dict()}\n" for name, entry in data.items()))
    assert bounds(show("dicts")) == written


@pytest.mark.parametrize(
    "text",
    [
        CACHE,
        "a b 1.5\nc 2e-3\n",
        json.dumps(BOUNDS, indent=1),
        "a {'highest': np.float32(2.0), 'lowest': np.float32(-1e-05)}\nb {'lowest': -1.0, 'highest': 1}\n",
    ],
)
def test_crlf_a_bom_and_blank_lines_change_nothing(show, tmp_path, text):
    (tmp_path / "clean").write_text(text)
    (tmp_path / "untidy").write_bytes(("\ufeff\n" + text.replace("\n", " \r\n\r\n")).encode())
    assert show("untidy") == show("clean") and len(show("clean")["tensors"]) >= 2


def test_a_first_name_with_a_brace_does_not_make_text_json(show, tmp_path):
    (tmp_path / "text").write_text("{ForeignNode[a]} 1.5\n")
    assert bounds(show("text")) == {"{ForeignNode[a]}": (-1.5, 1.5)}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CACHE + "\ny: 3c01zz14\n", 'line 6: "3c01zz14" is not a scale'),
        (CACHE + "y 3c010a14\n", "line 5: there is no colon"),
        (CACHE + "y: 7fc00000\n", 'line 5: "y" has no valid range'),
        (CACHE + "y: bc010a14\n", 'line 5: "y" has no valid range'),
        (CACHE + ": 3c010a14\n", "line 5: a tensor's name is empty"),
        ("TRT-8503-LegacyCalibration\nx: 3c010a14\n", "line 1: "),
        ("x: 3c010204\n", "header line is missing"),
        ("a 1\nb inf\n", "line 2: "),
        ("a 1\nb\n", "line 2: there is no range"),
        ("a {'lowest': array([1., 2.]), 'highest': array([3., 4.])}\n", "line 1: "),
        ('{"a": [0, 1],\n"b": [0, }', "line 2"),
        ('{"a": [0, "x"]}', 'tensor "a": a bound is not one number'),
        ("TRT-8503-EntropyCalibration2\n", "holds no tensor"),
        ("", "holds no tensor"),
        (b"\x0c\x00\x00\x00\x00\x00\x06\x00", "a damaged one"),
        (CACHE.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_malformed_table_says_where(table, tmp_path, content, message):
    (tmp_path / "bad").write_bytes(content if isinstance(content, bytes) else content.encode())
    said = table("show", "bad", code=2).stderr
    assert said.startswith("tare: bad: ") and message in said


def test_the_header_is_never_guessed(table, tmp_path):
    (tmp_path / "t").write_text("x 1\n")
    convert = ("convert", "t", "--to", "tensorrt", "-o", "out")
    assert "random data" in table(*convert, code=2).stderr
    assert "whole version" in table(*convert, "--tensorrt-version", "8.5", code=2).stderr
    assert "reads no calibration table" in table(*convert, "--tensorrt-version", "11.0.0", code=2).stderr
    assert not (tmp_path / "out").exists()
    for version, number in ("8.5.3.1", 8503), ("10.16.1", 101601):
        table(*convert, "--tensorrt-version", version)
        assert (tmp_path / "out").read_text() == f"TRT-{number}-EntropyCalibration2\nx: 3c010204\n"
    assert "overwritten" in table("convert", "t", "-o", "t", code=2).stderr


def test_diff_and_merge(table, show, tmp_path):
    (tmp_path / "a").write_text("same 1\nnear 1\nfar 4\nmine 1\n")
    (tmp_path / "b").write_text("same 1\nnear 1.01\nfar 1\nyours 2\n")
    diff = json.loads(table("diff", "a", "b", "--json").stdout)
    assert [entry["tensor"] for entry in diff["changed"]] == ["far", "near"]
    assert (diff["equal"], diff["only_first"], diff["only_second"]) == (1, ["mine"], ["yours"])
    table("merge", "a", "b", "-o", "both")
    assert (tmp_path / "both").read_text() == "far 4\nmine 1\nnear 1.01\nsame 1\nyours 2\n"
    (tmp_path / "c").write_text("same 1\nnear 1.01\nfar 4\nmine 1\n")
    for other, tolerance, code in ("c", 0.02, 0), ("c", 0.005, 1), ("both", 9, 1):
        table("diff", "a", other, "--tolerance", tolerance, code=code)


def run(path, inputs):
    return onnxruntime.InferenceSession(path).run(None, inputs)[0]


@pytest.mark.parametrize("name", ["default", "symmetric"])
def test_a_qdq_model_comes_apart_into_a_table_and_its_float_model(table, show, foreign, tmp_path, name):
    table("convert", getattr(foreign, name), "--to", "tensorrt", "--tensorrt-version", "8.5.3", "-o", "m.cache")
    plain = onnx.load(tmp_path / "m.float.onnx")
    assert not any("Linear" in node.op_type for node in plain.graph.node)
    assert set(scales(show("m.cache"))) == {"x"} | {node.output[0] for node in plain.graph.node}
    assert 127 * scales(show("m.cache"))["x"] == pytest.approx(np.abs(foreign.inputs["x"]).max(), rel=0.01)
    got, expected = (run(path, foreign.inputs) for path in (tmp_path / "m.float.onnx", foreign.float))
    assert np.abs(got - expected).max() < 0.03 * np.abs(expected).max()
    assert "no Q/DQ" in table("show", foreign.float, code=2).stderr


def test_the_float_model_keeps_the_weights_rounding_and_the_scales_are_exact(table, show, tmp_path):
    onnx.save(rules.chain("r = Relu(c)" + rules.second("r")), tmp_path / "m.onnx")
    assert "1 of 4 tensors have no scale" in table("convert", "m.onnx", "--to", "json", "-o", "t.json").stdout
    assert scales(show("t.json")) == dict.fromkeys("xcr", f32(0.03))
    weights = [onnx.numpy_helper.to_array(value) for value in onnx.load(tmp_path / "t.float.onnx").graph.initializer]
    np.testing.assert_array_equal(max(weights, key=np.size), rules.CONSTANTS["wi"] * rules.WS[:, None, None, None])
