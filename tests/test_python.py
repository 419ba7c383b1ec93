"""The Python package: every kind of model and data gives the command's bytes, and it behaves as Python code should."""

import html
import json
import os
import re
import signal
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
import tare
from conftest import ROOT, run_tare
from rule_cases import W, f32, model

X, Y = f32(np.random.default_rng(2).normal(size=(2, 12, 32, 8, 8)))
BODY = "[first] c = Conv<pads=[1,1,1,1]>(x, w, b) r = Relu(c) [second] y = Conv<pads=[1,1,1,1]>({}, w2)"
FIXED = model("(float[1,32,8,8] x) => (float[1,32,8,8] y)", BODY.format("r"), w2=W[::-1])
DYNAMIC = model("(float[N,32,8,8] x) => (float[N,32,8,8] y)", BODY.format("r"), w2=W[::-1])
PAIR = model(
    "(float[1,32,8,8] x, float[1,32,8,8] a) => (float[1,32,8,8] y)",
    BODY.format("t").replace("[second]", "t = Add(r, a) [second]"),
    w2=W[::-1],
)
UPSCALER = ROOT / "examples/upscaler"


def command_bytes(folder, subject, *options, **stacks):
    onnx.save(subject, folder / "model.onnx")
    (folder / "data").mkdir()
    for row in range(len(X)):
        np.savez(folder / f"data/{row:02}.npz", **{name: stack[row : row + 1] for name, stack in stacks.items()})
    run_tare("quantize", folder / "model.onnx", "--data", folder / "data", "-o", folder / "out.onnx", *options)
    return (folder / "out.onnx").read_bytes()


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    subjects = {"fixed": (FIXED, {"x": X}), "dynamic": (DYNAMIC, {"x": X}), "pair": (PAIR, {"x": X, "a": Y})}
    return {
        name: command_bytes(tmp_path_factory.mktemp(name), subject, "--precision", "int8", **stacks)
        for name, (subject, stacks) in subjects.items()
    }


@pytest.fixture
def saved(tmp_path):
    def run(subject, data, precision="int8", **options):
        tare.quantize(subject, data, precision=precision, **options).save(tmp_path / "saved.onnx")
        return (tmp_path / "saved.onnx").read_bytes()

    return run


class Loader:
    """Batches with labels, as a DataLoader gives them."""

    batch_size = 5

    def __iter__(self):
        return ([X[at : at + 5], ["cat"] * 5] for at in range(0, len(X), 5))


class Dataset:
    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return X[index % len(X)], {"boxes": None}


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def one_buffer():
    buffer = np.empty_like(X[0])
    for row in X:
        buffer[...] = row
        yield buffer


KINDS = {
    "array": lambda: X,
    "dict of arrays": lambda: {"x": X, "labels": ["cat"]},
    "list": lambda: list(X[:, None]),
    "strided": lambda: np.asfortranarray(X),
    "big-endian doubles": lambda: iter(X.astype(">f8")),
    "generator that reuses its buffer": one_buffer,
    "dicts with labels": lambda: (({"x": row}, object()) for row in X),
    "loader": Loader,
    "dataset": Dataset,
    "dlpack": lambda: map(OnlyDLPack, X),
    "reader": lambda: SimpleNamespace(get_next=iter([*({"x": row[None]} for row in X), None]).__next__),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_data_gives_the_commands_bytes(saved, expected, kind):
    assert saved(FIXED, KINDS[kind]()) == expected["fixed"]
    assert saved(DYNAMIC, KINDS[kind]()) == expected["dynamic"]


def test_several_inputs_go_by_position_or_by_name(saved, expected, tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "a.npy", Y)
    paths = {"a": tmp_path / "a.npy", "x": str(tmp_path / "x.npy")}
    for data in zip(X, Y, range(12), strict=True), {"a": Y, "x": X}, paths:
        assert saved(PAIR, data) == expected["pair"]
    assert saved(PAIR, zip(Y, X, strict=True)) != expected["pair"]


def test_a_model_is_a_path_bytes_or_a_proto(saved, expected, tmp_path):
    onnx.save(FIXED, tmp_path / "m.onnx")
    for subject in tmp_path / "m.onnx", str(tmp_path / "m.onnx"), FIXED.SerializeToString():
        assert saved(subject, X, threads=3) == expected["fixed"]


@pytest.mark.parametrize(
    "options",
    [
        {"target": "tensorrt-8", "precision": "int8", "keep_float": "first", "method": "entropy"},
        {"target": "onnxruntime", "precision": "int8", "fast": True, "samples": 8},
        {"precision": "fp16", "fp16_io": True},
        {"precision": "auto", "min_sqnr": 36, "output_kind": "other"},
    ],
)
def test_keywords_mean_what_the_commands_options_do(saved, tmp_path, options):
    words = [f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}") for name, value in options.items()]
    assert saved(FIXED, X, **options) == command_bytes(tmp_path, FIXED, *words, x=X)


def test_images_take_the_commands_preprocessing(saved, tmp_path):
    words = "--precision=int8 --fast --size=48x32 --resize=crop --channels=bgr --scale=0.004 --mean=0.1,0,0 --std=2"
    subject, images = UPSCALER / "upscaler.onnx", UPSCALER / "images"
    run_tare("quantize", subject, "--data", images, "-o", tmp_path / "out.onnx", *words.split())
    options = {"size": (48, 32), "resize": "crop", "channels": "bgr", "scale": 0.004, "mean": [0.1, 0, 0], "std": 2}
    assert saved(subject, images, fast=True, **options) == (tmp_path / "out.onnx").read_bytes()


def test_a_metric_holds_the_search_with_few_calls(tmp_path):
    def outputs(path):
        session = onnxruntime.InferenceSession(path)
        return np.array([session.run(None, {"x": row[None]})[0] for row in Y])

    def score(path):
        calls.append(threading.current_thread())
        return -np.abs(outputs(path) - truth).mean()

    calls, truth = [], outputs(FIXED.SerializeToString())
    loose = tare.quantize(FIXED, X, target="tensorrt-8", metric=score, max_drop=10)
    assert loose.int8_share == 1 and loose.float_metric == pytest.approx(0, abs=1e-5)
    tight = tare.quantize(FIXED, X, target="tensorrt-8", metric=score, max_drop=-loose.metric / 2)
    assert calls == [threading.current_thread()] * len(calls) and len(calls) <= 10
    tight.save(tmp_path / "tight.onnx")
    assert tight.int8_share < 1 and score(tmp_path / "tight.onnx") >= loose.metric / 2


def test_a_generator_is_not_held_in_memory():
    tracemalloc.start()
    tare.check(FIXED, data=(X[0].copy() for _ in range(2000)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * X[0].nbytes / 8


@pytest.mark.parametrize(
    ("subject", "data", "options", "kind", "message"),
    [
        (b"junk", X, {}, tare.Error, "not an ONNX model"),
        (7, X, {}, TypeError, "a model is a path"),
        (FIXED, 7, {}, TypeError, "data is a path"),
        (FIXED, iter([]), {}, tare.Error, "only once"),
        (FIXED, X[:, :3], {}, tare.Error, r"sample 0.*\[1,32,8,8\]"),
        (FIXED, [{"input": X[0]}], {}, tare.Error, r"item 0 .* 'x', only \['input'\]"),
        (FIXED, [("text", 1)], {}, tare.Error, "array of numbers"),
        (PAIR, X, {}, tare.Error, "nothing for the input 'a'"),
        (FIXED, b"\xff".decode(errors="surrogateescape"), {}, tare.Error, "\ufffd"),
        (FIXED, X, {"target": "tpu"}, tare.Error, "tensorrt, tensorrt-8, onnxruntime"),
        (FIXED, X, {"min_sqnr": float("nan")}, tare.Error, "is NaN"),
        (FIXED, X, {"thread": 1}, TypeError, "'thread'"),
        (FIXED, X, {"max_drop": 1}, TypeError, "go together"),
        (FIXED, X, {"metric": lambda _: 1 / 0, "max_drop": 1}, ZeroDivisionError, "division"),
        (FIXED, X, {"provider": "cuda"}, tare.RuntimeUnavailable, "no provider 'cuda', only cpu"),
        (FIXED, X, {"runtime": ROOT / "docs"}, tare.RuntimeUnavailable, "holds no libonnxruntime.so"),
    ],
)
def test_mistakes_are_ordinary_exceptions(subject, data, options, kind, message):
    with pytest.raises(kind, match=message):
        tare.quantize(subject, data, **options)


def test_a_check_that_could_not_fail_is_refused():
    with pytest.raises(tare.Error, match="is NaN"):
        tare.compare(FIXED, FIXED, X, min_sqnr=float("nan"))


def test_ctrl_c_ends_the_work_while_other_threads_run(tmp_path):
    """The thread sends the signal once it sees workers, which it can only while the interpreter lock is released."""

    def interrupt():
        before = set(os.listdir("/proc/self/task"))
        started.set()
        while not ended.wait(0.001):
            if set(os.listdir("/proc/self/task")) - before:
                return os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job starts with it ignored
    started, ended = threading.Event(), threading.Event()
    threading.Thread(target=interrupt).start()
    started.wait()
    try:
        with pytest.raises(KeyboardInterrupt):
            tare.quantize(UPSCALER / "upscaler.onnx", UPSCALER / "images", threads=2, save_plan=tmp_path / "plan")
    finally:
        ended.set()
    assert not (tmp_path / "plan").exists()


def test_progress_is_shown_or_handed_over(capsys):
    steps = []
    tare.quantize(FIXED, iter(X), progress=lambda *step: steps.append(step))
    assert ("reading the data", 12, 0) in steps and any(0 < done <= total for _, done, total in steps)
    tare.quantize(FIXED, X)
    assert capsys.readouterr().err == ""
    tare.quantize(FIXED, X, progress=True)
    *drawn, erased, _ = capsys.readouterr().err.split("\r")
    assert "reading the data" in drawn[0] and erased == " " * len(drawn[-1].rstrip())


def test_another_runtime_library_can_take_turns_with_the_own(saved, expected):
    package = Path(onnxruntime.__file__).parent
    assert tare.quantize(FIXED, X, precision="int8", runtime=package).outputs[0].sqnr_db > 25
    assert str(package / "capi/libonnxruntime.so") in Path("/proc/self/maps").read_text()
    assert saved(FIXED, X) == expected["fixed"]


@pytest.mark.parametrize("command", ["quantize", "check"])
def test_a_missing_provider_is_no_fall_back(tmp_path, command):
    output = ["-o", tmp_path / "out.onnx", *(["--fix"] if command == "check" else [])]
    words = [UPSCALER / "upscaler.onnx", "--data", UPSCALER / "images", "--target=onnxruntime", "--provider=cuda"]
    assert "no provider 'cuda'" in run_tare(command, *words, *output, code=2).stderr


def test_check_finds_and_mends(foreign, tmp_path):
    result = tare.check(onnx.load(foreign.default))
    report = json.loads(run_tare("check", foreign.default, "--json", code=1).stdout)
    assert not result.passed and json.loads(result.to_json())["findings"] == report["findings"]
    assert [finding.code for finding in result.findings] == [finding["code"] for finding in report["findings"]]
    assert tare.check(foreign.default, fix=tmp_path / "mended.onnx", data=[foreign.inputs]).passed
    run_tare("check", tmp_path / "mended.onnx")


def test_compare_gives_the_commands_figures_and_a_notebook_its_report(foreign, tmp_path):
    files = ["--json", tmp_path / "c.json", "--report", tmp_path / "c.html"]
    run_tare("compare", foreign.float, foreign.default, "--data", foreign.data, *files)
    layers = json.loads((tmp_path / "c.json").read_text())["layers"]
    result = tare.compare(onnx.load(foreign.float), foreign.default.read_bytes(), [foreign.inputs], min_sqnr=90)
    assert json.loads(result.to_json())["layers"] == layers and result.layers[0].name == layers[0]["name"]
    assert not result.passed and 20 < result.outputs[0].sqnr_db < 90
    assert html.unescape(re.search("srcdoc='([^']*)'></iframe>$", result._repr_html_())[1]) == result.to_html()


def test_quantize_writes_its_report_or_shows_it_in_a_notebook(tmp_path, monkeypatch):
    assert tare.quantize(FIXED, iter(X), report=tmp_path / "r.html")._repr_html_() is None
    monkeypatch.setitem(sys.modules, "ipykernel", SimpleNamespace())
    result = tare.quantize(FIXED, iter(X))
    assert result.report.to_html() == (tmp_path / "r.html").read_text() and "second" in result._repr_html_()


def test_calibrate_writes_the_commands_tables_whole_or_in_shards(tmp_path):
    onnx.save(FIXED, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", X)
    words = ["--data", tmp_path / "x.npy", "--tensorrt-version=8.5.3", "--fast", "--samples=all"]
    run_tare("calibrate", tmp_path / "m.onnx", *words, "-o", tmp_path / "command")
    result = tare.calibrate(FIXED, iter(X), tmp_path / "python", tensorrt_version="8.5.3", fast=True, samples="all")
    assert len(result.files) == 5
    for name in "tensorrt.cache", "calibration.flatbuffers", "calibration.cache", "calibration.json":
        assert (tmp_path / "python" / name).read_bytes() == (tmp_path / "command" / name).read_bytes()
    shards = [tare.calibrate(FIXED, X, tmp_path / str(index), shard=(index, 2)).files[0] for index in range(2)]
    tare.convert_tables(shards, tmp_path / "merged")
    assert (tmp_path / "merged").read_bytes() == (tmp_path / "python/statistics.tare").read_bytes()
    tare.convert_tables(shards, tmp_path / "entropy", to="json", method="entropy")
    entropy = tare.read_table(tmp_path / "entropy")
    assert not tare.diff_tables(entropy, tare.read_table(tmp_path / "merged", method="entropy")).changed
    assert tare.diff_tables(entropy, tare.read_table(tmp_path / "merged", method="minmax")).changed
    assert tare.quantize(FIXED, table=tmp_path / "python", precision="int8").int8_share == 1


def test_tables_are_read_converted_and_compared(foreign, tmp_path):
    table = tare.read_table(foreign.symmetric)
    assert table.ranges["x"].magnitude == pytest.approx(np.abs(foreign.inputs["x"]).max(), rel=0.01)
    tare.convert_tables(foreign.symmetric, tmp_path / "t.cache", to="tensorrt", tensorrt_version="8.5.3")
    assert (tmp_path / "t.cache").read_text().startswith("TRT-8503-")
    assert tare.diff_tables(table, tare.read_table(tmp_path / "t.cache")).equal == len(table.ranges)


def test_python_m_tare_is_the_command():
    done = subprocess.run([sys.executable, "-m", "tare", "--version"], cwd=ROOT / "build/site", capture_output=True)
    assert done.stdout.decode().strip() == tare.__version__
