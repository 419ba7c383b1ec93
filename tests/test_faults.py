"""Odd paths and locales change nothing, limits refuse quickly, and a killed run leaves no partial file."""

import fcntl
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import pytest
from conftest import ROOT, SANITIZED, TARE, capped
from onnx import helper, numpy_helper

COMMANDS = [
    "quantize {0}m.onnx --data {0}x.npy -o {0}out/q.onnx --precision int8 --save-plan {0}out/plan --json {0}out/q.json",
    "calibrate {0}m.onnx --data {0}x.npy -o {0}out --tensorrt-version 10.3.0",
    "table convert {0}out/q.onnx --to text -o {0}out/table.txt",
    "compare {0}m.onnx {0}out/q.onnx --data {0}x.npy --json {0}out/c.json --report {0}out/c.html",
    "extract {0}m.onnx --around Relu --data {0}x.npy -o {0}out/part.onnx",
    "quantize {0}m.onnx --table {0}out/table.txt --plan {0}out/plan -o {0}out/t.onnx",
]


def write_model(folder):
    text = "g (float[1,16,4,4] x) => (float[1,16,4,4] y) { a = Conv(x, w) r = Relu(a) y = Conv(r, w) }"
    model, random = (
        onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> {text}'),
        np.random.default_rng(0),
    )
    model.graph.initializer.append(numpy_helper.from_array(random.normal(0, 0.25, (16, 16, 1, 1)).astype("f"), "w"))
    (folder / "out").mkdir(parents=True)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    np.save(folder / "x.npy", random.normal(size=(8, 16, 4, 4)).astype("f"))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if not path.name.startswith(".")}


def run_all(tare, folder, prefix="", **options):
    """What the commands write."""
    write_model(folder / "plain")
    shutil.copytree(folder / "plain", folder / prefix, dirs_exist_ok=True)  # the onnx package needs UTF-8 paths
    for command in COMMANDS:
        tare(*(word.format(prefix) for word in command.split()), cwd=folder, errors="replace", **options)
    return contents(folder / prefix / "out")


@pytest.fixture(scope="module")
def clean(tare, tmp_path_factory):
    return run_all(tare, tmp_path_factory.mktemp("clean"))


@pytest.mark.parametrize("name", ["my models, été 写真 {0} 100%", 'it\'s "$HOME" *', os.fsdecode(b"Latin-1 \xe9t\xe9")])
def test_any_path_gives_the_same_files(tare, clean, tmp_path, name):
    written = run_all(tare, tmp_path, name + "/")
    assert written.keys() == clean.keys()
    for file in ("q.json", "c.json", "c.html"):  # they name the paths
        text = written.pop(file).decode()
        assert file == "c.html" or json.loads(text)["outputs"]
    assert written == {file: clean[file] for file in written}


@pytest.fixture(scope="module")
def commas(tmp_path_factory):
    """The environment of a German user."""
    folder = tmp_path_factory.mktemp("locale")
    if subprocess.run(f"localedef -i de_DE -f UTF-8 {folder}/de_DE.UTF-8", shell=True).returncode != 0:
        pytest.skip("a locale with decimal commas cannot be made: the package `locales` is missing")
    return os.environ | {"LOCPATH": str(folder), "LC_ALL": "de_DE.UTF-8"}


def test_decimal_commas_change_nothing(tare, clean, commas, tmp_path):
    assert run_all(tare, tmp_path, env=commas) == clean


@pytest.mark.skipif(bool(SANITIZED), reason="the module is not built")
def test_nor_do_they_in_a_python_that_has_adopted_them(clean, commas, tmp_path):
    write_model(tmp_path)
    script = """import locale, tare
locale.setlocale(locale.LC_ALL, "")
assert locale.str(0.5) == "0,5"
tare.quantize("m.onnx", "x.npy", precision="int8", save_plan="out/plan", report=False).save("out/q.onnx")
tare.calibrate("m.onnx", "x.npy", "out", tensorrt_version="10.3.0")
tare.convert_tables(["out/q.onnx"], "out/table.txt", to="text")
tare.quantize("m.onnx", table="out/table.txt", plan="out/plan", report=False).save("out/t.onnx")
read = lambda: {name: (r.low, r.high) for name, r in tare.read_table("out/calibration.json").ranges.items()}
ranges = read()
locale.setlocale(locale.LC_ALL, "C")
assert ranges and ranges == read()"""
    subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=commas | {"PYTHONPATH": ROOT / "build/site"}, check=True
    )
    written = contents(tmp_path / "out")
    assert written == {file: clean[file] for file in written}


@pytest.mark.parametrize(
    ("location", "offset", "message"),
    [
        ("../w.bin", 0, "lies outside the model's folder"),
        ("out/../../w.bin", 0, "lies outside the model's folder"),
        ("{}/w.bin", 0, "lies outside the model's folder"),
        ("link.bin", 0, "lies outside the model's folder"),
        ("../model2/w.bin", 0, "lies outside the model's folder"),
        ("gone.bin", 0, "gone.bin is missing"),
        ("out", 0, "out is missing"),
        ("w.bin", 4, "w.bin is truncated"),
        ("w.bin", 2**64 - 4, "w.bin is truncated"),
        ("w.bin", -4, "has the offset '-4'"),
    ],
)
def test_external_data_stays_in_the_models_folder(tare, tmp_path, location, offset, message):
    for folder in (tmp_path, tmp_path / "model", tmp_path / "model2"):
        write_model(folder)
    (tmp_path / "model/link.bin").symlink_to("../w.bin")
    model = onnx.load(tmp_path / "model/m.onnx", load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = {"location": location.format(tmp_path), "offset": str(offset)}.get(entry.key, entry.value)
    (tmp_path / "model/m.onnx").write_bytes(model.SerializeToString())
    for folder, name in ((tmp_path, "model/m.onnx"), (tmp_path / "model", "m.onnx")):
        assert message in tare("check", name, cwd=folder, code=2, preexec_fn=capped).stderr


@pytest.mark.parametrize("place", ["constant", "branch", "function"])
def test_nor_does_it_leave_from_an_attribute(tare, tmp_path, place):
    constant = "Constant<value = float[1] {0}>()"
    branch = f"b () => (float[1] k) {{ k = {constant} }}"
    node = {"constant": constant, "branch": f"If<then_branch = {branch}, else_branch = {branch}>(c)"}.get(
        place, "my.F()"
    )
    opsets = 'opset_import: ["" : 17, "my" : 1]'
    model = onnx.parser.parse_model(
        f"<ir_version: 9, {opsets}> g (bool c) => (float[1] y) {{ y = {node} }}"
        f'<domain: "my", {opsets}> F () => (k) {{ k = {constant} }}'
    )
    attribute = (model.functions[0] if place == "function" else model.graph).node[0].attribute[0]
    tensor = (attribute.g.node[0].attribute[0] if place == "branch" else attribute).t
    tensor.ClearField("float_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="../w.bin")
    (tmp_path / "w.bin").write_bytes(bytes(4))
    (tmp_path / "model").mkdir()
    (tmp_path / "model/m.onnx").write_bytes(model.SerializeToString())
    assert "lies outside the model's folder" in tare("check", tmp_path / "model/m.onnx", code=2).stderr


@pytest.mark.full
def test_a_result_past_1900_mib_gets_a_second_file(tare, tmp_path):
    text = "g (int32[1] i) => (float[1,262144] y) { y = Gather(w, i) }"
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> {text}')
    weight = model.graph.initializer.add(name="w", dims=[1901, 1 << 18], data_type=onnx.TensorProto.FLOAT)
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="w.bin")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    with open(tmp_path / "w.bin", "wb") as file:
        file.seek(1900 << 20)
        file.write(np.full(1 << 18, 7, "f").tobytes())
    np.save(tmp_path / "i.npy", np.int32([1900]))
    tare("check", "m.onnx", "--fix", "-o", "big.onnx", cwd=tmp_path)
    tare("extract", "big.onnx", "--around", "Gather", "--data", "i.npy", "-o", "part.onnx", cwd=tmp_path)
    assert (np.load(tmp_path / "part.outputs.npz")["y"] == 7).all()
    for name in ("big", "part"):
        assert (tmp_path / f"{name}.onnx").stat().st_size < 1000
        (tmp_path / f"{name}.onnx.data").unlink()


def test_a_cache_may_link_a_model_and_its_data_into_one_store(tare, tmp_path):
    write_model(tmp_path / "blobs")
    for name in ("m.onnx", "w.bin"):
        (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / f"hash of {name}")
        (tmp_path / "snapshot").mkdir(exist_ok=True)
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/hash of {name}")
    tare("check", "m.onnx", cwd=tmp_path / "snapshot")


@pytest.mark.parametrize("depth", [16, 17, 40, 500])
def test_nesting_limit(tare, tmp_path, depth):
    def port(name, kind=onnx.TensorProto.FLOAT):
        return helper.make_tensor_value_info(name, kind, [1])

    model = onnx.ModelProto(ir_version=9, opset_import=[helper.make_opsetid("", 17)])
    model.graph.input.extend([port("x"), port("c", onnx.TensorProto.BOOL)])
    graph = model.graph
    for level in range(depth + 1):
        graph.name = f"g{level}"
        graph.output.append(port(f"y{level}"))
        if level < depth:
            other = helper.make_graph([helper.make_node("Abs", ["x"], [f"e{level}"])], "else", [], [port(f"e{level}")])
            graph.node.append(helper.make_node("If", ["c"], [f"y{level}"], else_branch=other))
            graph = graph.node[0].attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
    graph.node.append(helper.make_node("Neg", ["x"], [f"y{depth}"]))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    done = tare("check", "m.onnx", cwd=tmp_path, code=0 if depth == 16 else 2, preexec_fn=capped)
    assert depth == 16 or "nested past the limit of 16 levels" in done.stderr


def test_a_function_that_calls_itself(tare, tmp_path):
    head = '<ir_version: 9, opset_import: ["" : 17, "my" : 1]> g (float[1] x) => (float[1] y) { y = my.F(x) }'
    function = '<domain: "my", opset_import: ["" : 17, "my" : 1]> F (a) => (b) { b = my.F(a) }'
    onnx.save(onnx.parser.parse_model(head + function), tmp_path / "m.onnx")
    assert "Cycle" in tare("check", "m.onnx", cwd=tmp_path, code=2, preexec_fn=capped).stderr


@pytest.mark.parametrize(
    "command",
    [
        "check huge.png",
        "check m.onnx --log huge.png",
        "table show huge.png",
        "quantize m.onnx --data x.npy --plan huge.png -o o.onnx",
        "quantize m.onnx --statistics huge.png -o o.onnx",
        f"extract {ROOT}/examples/upscaler/upscaler.onnx --around DepthToSpace --data huge.png -o o.onnx",
    ],
)
def test_a_huge_file_is_refused_unread(tare, tmp_path, command):
    write_model(tmp_path)
    (tmp_path / "huge.png").touch()
    os.truncate(tmp_path / "huge.png", 2 << 30)  # a hole, which takes no room
    done = tare(*command.split(), cwd=tmp_path, code=2, preexec_fn=capped)
    assert "huge.png: is past the limit of 2 GiB" in done.stderr


@pytest.fixture(scope="module")
def killer(tmp_path_factory):
    library = tmp_path_factory.mktemp("killer") / "kill_at.so"
    subprocess.run(["cc", "-shared", "-fPIC", ROOT / "tests/kill_at.c", "-o", library, "-ldl"], check=True)
    return library


@pytest.mark.parametrize("command", COMMANDS[:5], ids=lambda command: command.split()[0])
def test_a_killed_run_leaves_each_file_old_or_whole(clean, killer, tmp_path, command):
    write_model(tmp_path)
    old = dict.fromkeys(clean, b"old") | ({} if command.startswith("quantize") else {"q.onnx": clean["q.onnx"]})
    for step in itertools.count(1):
        for name, content in old.items():
            (tmp_path / "out" / name).write_bytes(content)
        variables = os.environ | {"LD_PRELOAD": killer, "KILL_AT": str(step)}
        done = subprocess.run([TARE, *command.format("").split()], cwd=tmp_path, env=variables, capture_output=True)
        left = contents(tmp_path / "out")
        assert all(left[name] in (old[name], clean[name]) for name in left), step
        # Old values must not pass for those of a new part, so `extract` removes them first.
        assert old.keys() - left.keys() <= {"part.inputs.npz", "part.outputs.npz"}
        if done.returncode != -signal.SIGKILL:
            break
    assert done.returncode == 0 and step > 4 and left != old
    assert not list(tmp_path.glob("out/.*")), "each run clears up after the one before"


def test_the_unfinished_files_of_a_running_command_are_left_alone(tare, tmp_path):
    write_model(tmp_path)
    for folder, name in (("active", "q.onnx"), ("killed", "q.onnx.data"), ("others", "other.onnx")):
        (tmp_path / f"out/.tare-{folder}").mkdir()
        shutil.copy(tmp_path / "m.onnx", tmp_path / f"out/.tare-{folder}/{name}")
    held = os.open(tmp_path / "out/.tare-active", os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_EX)
    tare(*COMMANDS[0].format("").split(), cwd=tmp_path)
    os.close(held)
    assert {path.name for path in tmp_path.glob("out/.*")} == {".tare-active", ".tare-others"}
