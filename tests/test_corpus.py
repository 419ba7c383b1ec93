"""`tare quantize` on the shared cases and real models, scored by the independent judge."""

import json
import statistics

import numpy as np
import onnx
import pytest

TARGETS = ["tensorrt", "tensorrt-8", "onnxruntime"]


def sqnr_of_each_output(case, path, cpu):
    from graph_facts import session
    from half import with_rounding

    original, ours = session(onnx.load(case / "model.onnx")), onnx.load(path)
    if cpu:
        feed_type = {}
    else:
        ours, feed_type = with_rounding(ours), {np.dtype("e"): np.dtype("f")}
    quantized, want, got = session(ours, real_kernels=cpu), [], []
    for sample in sorted((case / "data").iterdir()):
        feed = dict(np.load(sample))
        want.append(original.run(None, feed))
        got.append(quantized.run(None, {name: x.astype(feed_type.get(x.dtype, x.dtype)) for name, x in feed.items()}))
    for i in range(len(want[0])):
        a, b = (np.concatenate([run[i].ravel().astype("d") for run in runs]) for runs in (want, got))
        yield 10 * np.log10(a.var() / (np.mean((a - b) ** 2) + 1e-30))


@pytest.mark.parametrize("speed", [[], ["--fast"]])
@pytest.mark.parametrize("target", TARGETS)
def test_every_case_is_valid_and_keeps_25_db(tare, cases, tmp_path, target, speed):
    from graph_facts import interface, tensorrt_violations

    out, cpu = tmp_path / "out.onnx", target == "onnxruntime"
    for case in sorted(cases.iterdir()):
        words = ("--precision", "int8", "--target", target, "--json", tmp_path / "out.json", *speed)
        tare("quantize", case / "model.onnx", "--data", case / "data", "-o", out, *words)
        model = onnx.load(out)
        onnx.checker.check_model(model, full_check=True)
        assert interface(model) == interface(onnx.load(case / "model.onnx")), case.name
        assert cpu or not tensorrt_violations(model), case.name
        assert min(sqnr_of_each_output(case, out, cpu)) >= 25, case.name
        layers = json.loads((tmp_path / "out.json").read_text())["layers"]
        assert all(x["precision"] == "int8" or (cpu and x["op"] == "ConvTranspose") for x in layers), case.name


@pytest.fixture
def gain_over_peers(tare, shared, corpus_samples, tmp_path):
    """Quantizes every layer of a corpus model, and returns its SQNR less that of the best other tool."""
    from corpus import entries
    from judge import Judge

    baselines = json.loads((shared / "yardstick/baselines.json").read_text())

    def gain(name, target, most_tests=None):
        entry, cpu, out = entries()[name], target == "onnxruntime", tmp_path / "out.onnx"
        tare(
            "quantize",
            entry.model,
            "--data",
            corpus_samples(name),
            "--precision",
            "int8",
            "--target",
            target,
            "-o",
            out,
        )
        entry.test, entry.task = entry.test[:most_tests], None
        score = Judge(entry).score(out, cpu)
        assert score["int8_share"] >= 0.99 and (cpu or (not score["violations"] and score["added_work"] <= 0.15))
        return score["sqnr_db"] - baselines.get("models", baselines)[name]["best_cpu_db" if cpu else "best_tensorrt_db"]

    return gain


@pytest.mark.parametrize("name", ["det_fastestdet", "text_llama_stories260k", "cls_squeezenet"])
def test_small_real_models_beat_the_peers(gain_over_peers, name):
    assert gain_over_peers(name, "tensorrt", 100) > 1


@pytest.mark.full
@pytest.mark.parametrize(("target", "least"), [("tensorrt", 6), ("tensorrt-8", 5), ("onnxruntime", 3)])
def test_the_corpus_beats_the_peers_on_average(gain_over_peers, target, least):
    from corpus import entries

    assert statistics.mean(gain_over_peers(name, target) for name in entries()) >= least


@pytest.mark.parametrize("target", TARGETS)
def test_layers_inside_an_if_of_a_real_model(tare, shared, tmp_path, target):
    random = np.random.default_rng(0)
    for i in range(16):
        tone = np.sin(np.arange(576) * random.uniform(0.03, 0.2)) * 0.3 + random.normal(0, 0.05, 576)
        state = random.normal(0, 0.1, (2, 1, 128))
        np.savez(tmp_path / f"{i}.npz", input=tone[None].astype("f"), state=state.astype("f"), sr=np.array(16000))
    model = shared / "corpus/models/audio_silero_vad.onnx"
    words = ("--precision", "int8", "--target", target, "--json", tmp_path / "out.json")
    tare("quantize", model, "--data", tmp_path, "-o", tmp_path / "out.onnx", *words)
    assert json.loads((tmp_path / "out.json").read_text())["int8_share"] > 0.99
