"""The HTML report, opened in headless Chromium."""

import html
import json
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from conftest import ROOT
from rule_cases import f32, model, pair

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
HOSTILE = '</script><img src=x onerror="document.title=1"><!-- /*script*/ &amp; \u2028'


def evaluate(report, script):
    """The value that `script`, a function's body, returns in the opened page."""
    page = report.with_name("driven.html")
    driver = f"""<script>const all = (query) => [...document.querySelectorAll(query)];
        const answer = JSON.stringify((() => {{ {script} }})());
        document.body.replaceChildren("ANSWER" + answer)</script>"""
    page.write_text(report.read_text() + driver)
    options = ["--headless", "--no-sandbox", "--disable-background-networking", f"--user-data-dir={report.parent}/user"]
    done = subprocess.run([CHROMIUM, *options, "--dump-dom", page.as_uri()], capture_output=True, text=True, check=True)
    return json.loads(html.unescape(re.search(r"<body>ANSWER(.*)</body>", done.stdout, re.S)[1]))


def test_a_colour_cast_is_named_and_names_stay_text(tare, tmp_path):
    def tinting(green):
        weights = {"w": f32(np.eye(3)[:, :, None, None]), "b": f32([0, green, 0]), "s": f32(1 / 255), "z": np.uint8(0)}
        body = (pair("x", "d") if green else "d = Identity(x)") + " y = Conv(d, w, b)"
        made = model("(float[1,3,32,48] x) => (float[1,3,32,48] y)", body, **weights)
        made.graph.node[-1].name = HOSTILE
        return made

    onnx.save(tinting(0), tmp_path / "float.onnx")
    onnx.save(tinting(-3 / 255), tmp_path / "<b>other.onnx")
    ramps = np.linspace(0.1, 0.5, 32)[:, None] + np.linspace(0, 0.4, 48) * np.array([1, 0.8, 0.6])[:, None, None]
    np.savez(tmp_path / "sample.npz", x=f32(ramps[None]))
    report = tmp_path / "report.html"
    tare("compare", "float.onnx", "<b>other.onnx", "--data", "sample.npz", "--report", report, cwd=tmp_path)
    assert not re.search(r"https?://(?!www\.w3\.org/2000/svg)", report.read_text())
    page = evaluate(
        report,
        """const pixel = (canvas) => [...canvas.getContext("2d").getImageData(5, 5, 1, 1).data];
        return {title: all("h1")[0].textContent, injected: all("img, h1 b").length, pixels: all("canvas").map(pixel),
                verdict: all("#verdict")[0].textContent, name: all("tr.layer td")[1].textContent,
                limits: all("#histograms .limit").length};""",
    )
    assert (page["title"], page["name"], page["injected"], page["limits"]) == ("<b>other.onnx", HOSTILE, 0, 2)
    assert "magenta: green is 3.0 levels low" in page["verdict"]
    before, after, difference = page["pixels"]
    assert np.subtract(after, before).tolist() == [0, -3, 0, 0] and difference[1] < difference[0] == 128


@pytest.mark.full
def test_2000_layers_can_be_searched_sorted_and_opened(tare, tmp_path):
    steps = ""
    for i in range(2000):
        steps += pair(f"t{i}", f"d{i}", "coarse, z" if i == 1234 else "s, z") if i % 50 == 34 else ""
        steps += f"[layer{i}] t{i + 1} = MatMul({'d' if i % 50 == 34 else 't'}{i}, w)"
    rng = np.random.default_rng(0)
    constants = {"w": f32(np.linalg.qr(rng.normal(size=(8, 8)))[0]), "coarse": f32(2), "s": f32(0.05)}
    onnx.save(model("(float[16,8] t0) => (float[16,8] t2000)", steps, **constants), tmp_path / "deep.onnx")
    np.savez(tmp_path / "sample.npz", t0=f32(rng.normal(size=(16, 8))))
    tare("compare", "deep.onnx", "--data", "sample.npz", "--report", "report.html", cwd=tmp_path)
    page = evaluate(
        tmp_path / "report.html",
        """const names = () => all("tr.layer").map((row) => row.cells[1].textContent), seen = {worst: names()};
        all("th button")[0].click(); seen.rising = names()[0];
        all("th button")[0].click(); seen.falling = names()[0];
        all("input")[0].value = "LAYER123"; all("input")[0].dispatchEvent(new Event("input")); seen.found = names();
        all("tr.layer")[5].click(); seen.opened = all("tr.detail h3").map((title) => title.textContent);
        return seen;""",
    )
    assert (len(page["worst"]), page["worst"][0]) == (2000, "layer1234")
    assert (page["rising"], page["falling"], page["opened"]) == ("layer0", "layer1999", ["layer1234"])
    assert len(page["found"]) == 11


def test_quantize_reports_reasons_and_the_trade_off(tare, tmp_path):
    example = ROOT / "examples/upscaler"
    options = [
        "--data",
        example / "images",
        "--keep-float",
        "conv2",
        "--json",
        "result.json",
        "--report",
        "report.html",
    ]
    tare("quantize", example / "upscaler.onnx", "-o", "int8.onnx", *options, cwd=tmp_path)
    page = evaluate(
        tmp_path / "report.html",
        """return {verdict: all("#verdict b")[0].textContent, points: all("#trade-off circle").length,
                   rows: all("tr.layer").map((row) => [...row.cells].map((cell) => cell.textContent))};""",
    )
    result, rows = json.loads((tmp_path / "result.json").read_text()), {row[1]: row for row in page["rows"]}
    assert page["verdict"].startswith("Passed.") and f"{result['outputs'][0]['sqnr_db']:.1f} dB" in page["verdict"]
    assert (rows["conv2"][3], rows["conv2"][-1], rows["conv3"][3]) == ("fp16", "--keep-float", "int8")
    assert page["points"] > 1
