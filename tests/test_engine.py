"""`tare build`, `bench` and `extract`. A stand-in takes the place of trtexec, which needs a GPU."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import onnxruntime
import pytest
import rule_cases as rules
from conftest import TARE
from rule_cases import ROWS, f32, i64, model

STAND_IN = """
import json, os, pathlib, sys, time
options = dict(word.partition("=")[::2] for word in sys.argv[1:])
here = pathlib.Path(sys.argv[0]).parent
print("&&&& RUNNING TensorRT.trtexec [TensorRT v{number}] # trtexec")
if "--help" in options:
    sys.exit()
with open(here / "calls", "a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
if "--saveEngine" in options:
    pathlib.Path(options["--saveEngine"]).write_text(options["--onnx"])
if "--hang" in options:
    (here / "pid.new").write_text(str(os.getpid()))
    (here / "pid.new").rename(here / "pid")
    time.sleep(60)
if "--fail" in options:
    sys.exit("[E] Error[10]: Could not find any implementation for node w + conv.")
if "--loadEngine" in options:
    slow = "symmetric" in pathlib.Path(options["--loadEngine"]).read_text()
    print("[I] Latency: min = 8 ms, max = 9 ms, mean = 9 ms, median = 9 ms")
    print(f"[I] GPU Compute Time: min = 1 ms, max = 7 ms, mean = 5 ms, median = {{4 if slow else 2}} ms")
if "--exportLayerInfo" in options:
    kernels = {{"w + first + PWN(r)": "Row major Int8 format", "second": "Row major linear FP32"}}
    layers = [{{"Name": name, "Inputs": [{{"Format/Datatype": form}}]}} for name, form in kernels.items()]
    pathlib.Path(options["--exportLayerInfo"]).write_text(json.dumps({{"Layers": layers}}))
"""
QUANTIZED = rules.conv(layer="[conv]" + rules.CONV)
FLOAT = model(ROWS, "y = Relu(x)", 17)
DYNAMIC = model('(float[n,3,h] "in:0", float[2] k) => (float[n,3,h] y)', 'y = Relu("in:0")', 17)


@pytest.fixture
def trtexec(tmp_path):
    def install(number):
        (tmp_path / "trtexec").write_text(f"#!{sys.executable} -S" + STAND_IN.format(number=number))
        (tmp_path / "trtexec").chmod(0o755)
        return "--trtexec", tmp_path / "trtexec"

    return install


@pytest.fixture
def build(tare, tmp_path):
    def run(subject, *options, code=0):
        onnx.save(subject, tmp_path / "m.onnx")
        return tare("build", "m.onnx", *options, code=code, cwd=tmp_path)

    return run


def calls(folder):
    return [json.loads(line) for line in (folder / "calls").read_text().splitlines()]


def words(done):
    return shlex.split(done.stdout, comments=True)


@pytest.mark.parametrize(
    ("number", "subject", "flags"),
    [
        (8503, QUANTIZED, ["--int8", "--fp16", "--buildOnly"]),
        (8601, FLOAT, ["--skipInference"]),
        (100300, QUANTIZED, ["--int8", "--fp16", "--skipInference"]),
        (101601, rules.half_conv(), ["--stronglyTyped", "--skipInference"]),
        (110100, QUANTIZED, ["--skipInference"]),
    ],
)
def test_flags_follow_the_programs_version(build, trtexec, tmp_path, number, subject, flags):
    build(subject, *trtexec(number))
    (call,) = calls(tmp_path)
    assert [word for word in call if "=" not in word] == flags
    assert (tmp_path / "m.engine").read_text() == "m.onnx" and f"v{number}" in (tmp_path / "m.engine.log").read_text()


def test_pinned_nodes_stay_fp32(build):
    pinned = model(ROWS, "y = Relu(x)", 17)
    onnx.helper.set_model_props(pinned, {"tare.fp32_nodes": "/norm/Pow\nonnx::Div_3\n"})
    flags = words(build(pinned, "--target", "tensorrt-8", "--dry-run"))[2:5]
    assert flags == ["--fp16", "--precisionConstraints=obey", "--layerPrecisions=/norm/Pow:fp32,'onnx::Div_3':fp32"]
    script = build(pinned, "--target", "tensorrt-8", "--python").stdout
    assert '["/norm/Pow", "onnx::Div_3"]' in script and compile(script, "build.py", "exec")


def test_names_reach_the_program_and_the_printed_command_as_they_are(tare, trtexec, tmp_path):
    name = "it's $(a b); ü.onnx"
    onnx.save(FLOAT, tmp_path / name)
    done = tare("build", name, *trtexec(110100), "--", "--note=a b", cwd=tmp_path)
    subprocess.run(done.stdout.splitlines()[1], shell=True, check=True, cwd=tmp_path, capture_output=True)
    assert [(call[0], call[-1]) for call in calls(tmp_path)] == [(f"--onnx={name}", "--note=a b")] * 2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (("--data", "data"), ("1x3x4", "2x3x4", "2x3x9")),
        (("--data", "data", "--max-shapes", "in:0:8x3x9"), ("1x3x4", "2x3x4", "8x3x9")),
        (("--data", "data", "--min-shapes", "4x3x1"), ("4x3x1", "4x3x4", "4x3x9")),
        (("--min-shapes", "1x3x1", "--max-shapes", "'in:0':4x3x8"), ("1x3x1", "4x3x8", "4x3x8")),
    ],
)
def test_shapes_come_from_the_data_unless_given(build, tmp_path, options, expected):
    (tmp_path / "data").mkdir()
    for index, shape in enumerate([(1, 3, 9), (2, 3, 4), (2, 3, 4)]):
        np.savez(tmp_path / f"data/{index}.npz", **{"in:0": f32(np.ones(shape)), "k": f32([1, 2])})
    given = [word for word in words(build(DYNAMIC, "--dry-run", *options)) if "Shapes" in word]
    assert given == [
        f"--{end}Shapes='in:0':{shape}" for end, shape in zip(("min", "opt", "max"), expected, strict=True)
    ]


def test_a_sample_that_calibration_skips_does_not_stop_the_build(build, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/0.npz").write_text("broken")
    np.savez(tmp_path / "data/1.npz", **{"in:0": f32(np.ones((1, 3, 9))), "k": f32([1, 2])})
    text = build(DYNAMIC, "--dry-run", "--data", "data").stdout
    assert "1x3x9" in text and "# Warning: skipped data/0.npz" in text


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        (DYNAMIC, ("--dry-run",), "is dynamic"),
        (DYNAMIC, ("--dry-run", "--opt-shapes", "1x4x4"), "does not fit"),
        (DYNAMIC, ("--dry-run", "--opt-shapes", "1x3xa"), "is not a shape"),
        (DYNAMIC, ("--dry-run", "--opt-shapes", "image:1x3x4"), "names no input"),
        (DYNAMIC, ("--dry-run", "--min-shapes", "2x3x4", "--max-shapes", "1x3x4"), "do not grow"),
        (FLOAT, ("--trtexec", "./absent"), "no such program"),
        (FLOAT, ("--trtexec", "true"), "does not say its version"),
        (FLOAT, ("--target", "onnxruntime"), "needs no engine"),
        (FLOAT, ("--dry-run", "--tensorrt-version", "11.1", "--fp16"), "no --fp16"),
        (FLOAT, ("--dry-run", "--tensorrt-version", "11.1", "--table", "t"), "reads no calibration table"),
        (QUANTIZED, ("--dry-run", "--table", "t"), "cannot be combined"),
        (FLOAT, ("--dry-run", "--", "--int8"), "needs a table"),
    ],
)
def test_bad_builds(build, subject, options, message):
    assert message in build(subject, *options, code=2).stderr


def test_a_table_is_written_anew_for_another_version(build, trtexec, tmp_path):
    (tmp_path / "m.cache").write_text("TRT-8503-EntropyCalibration2\nx: 3c010a14\n")
    assert words(build(FLOAT, *trtexec(8503), "--table", "m.cache", "--dry-run"))[2:5] == [
        "--int8",
        "--fp16",
        "--calib=m.cache",
    ]
    assert "m.engine.cache" in build(FLOAT, *trtexec(100300), "--table", "m.cache").stdout
    assert "--calib=m.engine.cache" in calls(tmp_path)[0]
    assert (tmp_path / "m.engine.cache").read_text() == "TRT-100300-EntropyCalibration2\nx: 3c010a14\n"
    assert (
        "are not those of" in build(DYNAMIC, "--table", "m.cache", "--opt-shapes", "1x3x1", "--dry-run", code=2).stderr
    )


def test_errors_stop_the_build_before_it_starts(build, trtexec, tmp_path):
    broken = rules.conv(z=rules.u8(3))
    assert "zero-point" in build(broken, *trtexec(110100), code=1).stdout and not (tmp_path / "calls").exists()
    build(broken, *trtexec(110100), "--no-check")
    assert "overwritten" in build(FLOAT, *trtexec(110100), "-o", "m.onnx", code=2).stderr


def test_failed_build_is_explained_and_keeps_the_old_engine(build, trtexec, tmp_path):
    (tmp_path / "m.engine").write_text("old")
    assert "--keep-float conv" in build(QUANTIZED, *trtexec(8601), "--", "--fail", code=1).stdout
    assert (tmp_path / "m.engine").read_text() == "old" and "Error[10]" in (tmp_path / "m.engine.log").read_text()


def test_interrupt_ends_the_program_and_leaves_nothing(trtexec, tmp_path):
    onnx.save(FLOAT, tmp_path / "m.onnx")
    running = subprocess.Popen([TARE, "build", "m.onnx", *trtexec(110100), "--", "--hang"], cwd=tmp_path)
    while not (tmp_path / "pid").exists() and running.poll() is None:
        time.sleep(0.02)
    running.send_signal(signal.SIGTERM)
    assert running.wait(30) == 130
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)
    assert {path.name for path in tmp_path.iterdir()} == {"m.onnx", "trtexec", "calls", "pid"}


def test_bench_through_trtexec_alternates_and_says_when_int8_is_slower(tare, trtexec, foreign, tmp_path):
    text = tare("bench", foreign.float, foreign.symmetric, *trtexec(110100)).stdout
    assert "0.50x" in text and "NOT faster" in text and "1 of 3 quantized layers ran in float: second." in text
    timed = [call[0][-1] for call in calls(tmp_path)[4:]]
    assert "".join(timed) == "0110011001"


def test_bench_on_onnxruntime_names_the_layers_that_ran_in_float(tare, foreign, tmp_path):
    onnx.save(rules.conv(layer="[conv]" + rules.CONV.replace("y =", "c =") + "y = Relu(c)"), tmp_path / "gpu.onnx")
    report = json.loads(tare("bench", foreign.default, tmp_path / "gpu.onnx", "--seconds", 0, "--json").stdout)
    assert [(entry["quantized_layers"], entry["float_layers"]) for entry in report["timings"]] == [
        (3, []),
        (1, ["conv"]),
    ]
    assert all(0 < entry["low_ms"] <= entry["median_ms"] <= entry["high_ms"] for entry in report["timings"])


def extracted(folder):
    part = onnx.load(folder / "part.onnx")
    onnx.checker.check_model(part, full_check=True)
    return part, dict(np.load(folder / "part.inputs.npz")), dict(np.load(folder / "part.outputs.npz"))


def test_extract_between_tensors_carries_real_values(tare, foreign, tmp_path):
    tare("extract", foreign.float, "--from", "r", "--to", "y", "--data", foreign.data, "-o", tmp_path / "part.onnx")
    part, inputs, outputs = extracted(tmp_path)
    assert [node.op_type for node in part.graph.node] == ["Conv", "Add", "GlobalAveragePool", "Flatten", "Gemm"]
    (whole,) = onnxruntime.InferenceSession(foreign.float).run(None, foreign.inputs)
    np.testing.assert_allclose(
        onnxruntime.InferenceSession(tmp_path / "part.onnx").run(None, inputs)[0], whole, 0, 1e-5
    )
    np.testing.assert_allclose(outputs["y"], whole, 0, 1e-5)


def test_extract_around_a_node_keeps_its_pairs_whole(tare, foreign, tmp_path):
    tare("extract", foreign.default, "--around", "last", "--radius", 0, "-o", tmp_path / "part.onnx")
    part, inputs, outputs = extracted(tmp_path)
    kinds = [node.op_type for node in part.graph.node]
    assert set(kinds) == {"QuantizeLinear", "DequantizeLinear", "Gemm"} and kinds.count("QuantizeLinear") == 2
    assert [value.dtype for value in (*inputs.values(), *outputs.values())] == [np.float32] * 2


def test_extract_freezes_sizes_and_works_on_a_part_that_cannot_run(tare, tmp_path):
    body = "n = Shape(x) r = Relu(x) [shaper] t = Reshape(r, n) u = Neg(t) [broken] y = Add(u, k)"
    onnx.save(model(ROWS, body, k=i64(1)), tmp_path / "m.onnx")
    options = ("--radius", 0, "-o", "part.onnx")
    assert "no output values" in tare("extract", "m.onnx", "--around", "broken", *options, cwd=tmp_path).stdout
    assert np.load(tmp_path / "part.inputs.npz")["u"].max() <= 0
    tare("extract", "m.onnx", "--around", "shaper", *options, cwd=tmp_path)
    assert list(extracted(tmp_path)[1]) == ["r"]
    tare("extract", "m.onnx", "--around", "broken", *options, cwd=tmp_path)
    assert not (tmp_path / "part.outputs.npz").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "say what to cut out"),
        (("--to", "nothing"), "computes no tensor 'nothing'"),
        (("--from", "a", "--to", "c"), "nothing from 'a' leads"),
        (("--around", "secnod"), "Near names: 'second'"),
        (("--around", "second", "--sample", 1), "no sample 1"),
    ],
)
def test_bad_cuts(tare, foreign, tmp_path, options, message):
    assert message in tare("extract", foreign.float, *options, "-o", tmp_path / "part.onnx", code=2).stderr
    assert not list(tmp_path.iterdir())
