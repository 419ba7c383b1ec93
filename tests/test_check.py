"""`tare check`: its rules, its fixes, and its reading of logs."""

import re
import shlex

import numpy as np
import onnx
import onnxruntime
import pytest
import rule_cases as rules
from conftest import ROOT
from rule_cases import CASES, CPU, ROWS, V8, V85, f16, f32, i64, model


def codes(report, severity=None):
    return {finding["code"] for finding in report["findings"] if severity in (None, finding["severity"])}


def outputs(subject, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    source = subject.SerializeToString() if isinstance(subject, onnx.ModelProto) else subject
    return onnxruntime.InferenceSession(source, options).run(None, inputs)


def verdict(fix):
    return "unverified" if fix["change"] is None else "same" if fix["change"]["same"] else "changed"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.code)
def test_rule_trips_on_one_model_and_not_on_its_twin(check, tmp_path, case):
    found = check(case.bad, *case.options)
    assert case.code in codes(found)
    assert found["passed"] == (not codes(found, "error"))
    twin = check(case.bad, *case.good) if isinstance(case.good, tuple) else check(case.good, *case.options)
    assert case.code not in codes(twin) and twin["passed"]
    if case.fix:
        mended = check(case.bad, *case.options, "--fix", "-o", tmp_path / "fixed.onnx")
        assert case.code not in codes(mended) and mended["passed"]
        assert [verdict(fix) for fix in mended["fixes"] if fix["code"] == case.code] == [case.fix]
        assert check(tmp_path / "fixed.onnx", *CPU)["passed"]


def test_every_rule_has_a_case_and_a_row_in_the_manual():
    source = "".join(path.read_text() for path in (ROOT / "src/target").glob("rules_*.cpp"))
    in_source = set(re.findall(r'\{"([a-z0-9-]+)",\s+(?:all|tensorrt|onnxruntime|dla),', source))
    in_manual = set(
        re.findall(r"^\| `([a-z0-9-]+)` \| (?:error|warning|note)", (ROOT / "docs/check.md").read_text(), re.M)
    )
    assert in_source == {case.code for case in CASES} == in_manual


GROUPS = "y = GroupNormalization<num_groups=4>(x, g, g)"


@pytest.mark.parametrize(
    "original",
    [
        model(rules.MAPS, "y = LayerNormalization<axis=2>(x, g)", 17, g=f32(rules.RNG.normal(size=(8, 8)))),
        model(rules.MAPS, GROUPS, 21, g=rules.CONSTANTS["b"]),
        model(ROWS, 'a = Gelu<approximate="tanh">(x) c = Mish(a) d = CastLike(k, c) y = Add(c, d)', 20, k=i64(2)),
        model(ROWS, "y = RMSNormalization(x, b)", 23),
        model(ROWS, "k = Floor(x) d = Div(x, k) i = IsInf(d) y = Where(i, b, d)", 17),
        model("(float[2,2,3] x) => (float[2,3,5,2] y)", "y = AffineGrid(x, k)", 20, k=i64([2, 1, 3, 5])),
        model(
            "(float[2,2,3] x) => (float[2,3,5,2] y)", "y = AffineGrid<align_corners=1>(x, k)", 20, k=i64([2, 1, 3, 5])
        ),
    ],
    ids=lambda original: original.graph.node[-1].op_type,
)
def test_missing_operators_are_spelled_out(check, tmp_path, original):
    assert "operator" in codes(check(original, *V85), "error")
    assert check(original, *V85, "--fix", "-o", tmp_path / "fixed.onnx")["passed"]
    shape = [size.dim_value for size in original.graph.input[0].type.tensor_type.shape.dim]
    inputs = {"x": f32(rules.RNG.normal(size=shape))}
    np.testing.assert_allclose(outputs(tmp_path / "fixed.onnx", inputs)[0], outputs(original, inputs)[0], 1e-4, 1e-5)


def stereo(fallback):
    """Warps the right view by a disparity. Where it is out of range, a column index stands in for it."""
    return model(
        "(float[1,4,8,16] right, float[1,8,16] disparity) => (float[1,2,8,16] y)",
        f"""[size] size = Shape(right)
            [width] width = Gather(size, three)
            [columns] columns = Range(zero, width, one)
            [as_float] as_float = Cast<to=1>(columns)
            [valid] valid = Less(disparity, limit)
            [shifted] shifted = Sub(as_float, disparity)
            [pick] picked = Where(valid, shifted, {fallback})
            [scale] u = Div(picked, fifteen)
            [expand] column = Unsqueeze(u, last)
            [grid] grid = Concat<axis=3>(column, column)
            [warp] warped = GridSample<mode="linear">(right, grid)
            [channels] y = Gather<axis=1>(warped, pair)""",
        20,
        **{"zero": i64(0), "one": i64(1), "three": i64(3), "last": i64([3]), "pair": i64([0, 2])},
        **{"limit": f32(0.6), "fifteen": f32(15)},
    )


def test_stereo_graph_is_diagnosed_at_the_right_node_and_mended(check, tmp_path):
    report = check(stereo("columns"))
    assert [(found["code"], found["node"]) for found in report["findings"]] == [
        ("type-mismatch", "pick"),
        ("grid-sample-mode", "warp"),
    ]
    assert report["findings"][0]["reason"] == (
        "Where needs one type, but 'columns' is int64 (from constant 'zero') "
        "and 'shifted' is float32 (from Cast node 'as_float')"
    )
    fix = ("--fix", "-o", tmp_path / "fixed.onnx")
    mended = check(stereo("columns"), *fix)
    assert not mended["findings"] and [verdict(entry) for entry in mended["fixes"]] == ["unverified", "same"]
    inputs = {"right": f32(rules.RNG.random((1, 4, 8, 16))), "disparity": f32(rules.RNG.random((1, 8, 16)))}
    np.testing.assert_array_equal(outputs(tmp_path / "fixed.onnx", inputs), outputs(stereo("as_float"), inputs))
    for reference, expected in ("as_float", "same"), ("shifted", "changed"):
        onnx.save(stereo(reference), tmp_path / "reference.onnx")
        first = check(stereo("columns"), *fix, "--reference", tmp_path / "reference.onnx")["fixes"][0]
        assert first["against_reference"] and verdict(first) == expected


def test_a_mismatch_is_reported_once_and_inside_branches(check, tmp_path):
    then = "then_branch = t () => (float[4,32] a) { [inner] s = Add(n, x) a = Mul(s, x) }"
    other = "else_branch = e () => (float[4,32] o) { o = Neg(x) }"
    broken = model("(float[4,32] x, int64 n, bool c) => (float[4,32] y)", f"y = If<{then}, {other}>(c)")
    assert [found["node"] for found in check(broken)["findings"]] == ["inner"]
    assert not check(broken, "--fix", "-o", tmp_path / "fixed.onnx")["findings"]


def test_a_huge_mask_does_not_become_infinity_when_cast(check, tmp_path):
    masked = model("(float16[4] x, bool[4] c) => (float16[4] y)", "y = Where(c, x, k)", k=f32(-1e9))
    check(masked, "--fix", "-o", tmp_path / "fixed.onnx")
    assert outputs(tmp_path / "fixed.onnx", {"x": f16([1] * 4), "c": np.zeros(4, bool)})[0][0] == -65504


def test_onnxruntime_default_output_is_refused_for_the_right_reasons(check, foreign, tmp_path):
    report = check(foreign.default)
    assert codes(report, "error") == {"unsigned", "zero-point", "int32-bias"}
    assert check(foreign.default, *CPU)["passed"]
    mended = check(foreign.default, "--fix", "-o", tmp_path / "fixed.onnx", "--data", foreign.data)
    assert mended["passed"] and mended["verified_on"] == "1 sample"
    before, after = (outputs(path, foreign.inputs)[0] for path in (foreign.default, tmp_path / "fixed.onnx"))
    sqnr = 10 * np.log10(np.sum(before**2) / np.sum((before - after) ** 2))
    assert sqnr > 25 and mended["total_change"]["sqnr_db"] == pytest.approx(sqnr, abs=0.5)


@pytest.mark.parametrize("version", [(), V85])
def test_onnxruntime_symmetric_output_is_mended_without_changing_it(check, foreign, tmp_path, version):
    assert "int32-bias" in codes(check(foreign.symmetric, *version), "error")
    mended = check(foreign.symmetric, *version, "--fix", "-o", tmp_path / "fixed.onnx")
    assert mended["passed"] and mended["total_change"]["largest"] == 0
    np.testing.assert_array_equal(
        outputs(tmp_path / "fixed.onnx", foreign.inputs), outputs(foreign.symmetric, foreign.inputs)
    )


def test_keep_float_takes_pairs_off_and_keeps_the_deleted_relu(check, foreign, tmp_path):
    fix = (*CPU, "--fix", "-o", tmp_path / "fixed.onnx", "--keep-float")
    work = check(foreign.default, *fix, "second")["summary"]["work"]
    assert (work["float32"]["layers"], work["int8"]["layers"]) == (1, 2)
    assert "QuantizeLinear" not in check(foreign.default, *fix, "*")["summary"]["operators"]
    mended, original = (outputs(path, foreign.inputs)[0] for path in (tmp_path / "fixed.onnx", foreign.float))
    assert np.abs(mended - original).max() < 0.03 * np.abs(original).max()


def test_summary_counts_multiply_adds_by_precision(check, tare, tmp_path):
    summary = check(rules.chain("y = Conv<pads=[1,1,1,1]>(c, w)"))["summary"]
    one = {"layers": 1, "multiply_adds": 32 * 8 * 8 * 32 * 9}
    assert summary["work"] == {"int8": one, "float32": one} and summary["operators"]["Conv"] == 2
    assert "x  float32[1,32,8,8]" in tare("check", tmp_path / "model.onnx").stdout


FUSED = rules.conv(
    layer="""["/a b/Conv"] c = Conv<pads=[1,1,1,1]>(xd, wd, b) ["/a b/Conv_1"] r = Relu(c)
             ["7"] n = Neg(r) [end] y = Add(n, x)"""
)
NO_KERNEL = "[08/02/2024-14:23:01] [E] Error[10]: Could not find any implementation for node "


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_log_leads_to_a_command_that_works(check, tare, tmp_path, encoding):
    lines = [
        "&&&& RUNNING TensorRT.trtexec [TensorRT v8503] # trtexec --onnx=model.onnx",
        "[W] [TRT] Skipping tactic 3: out of memory",
        NO_KERNEL + "w + (Unnamed Layer* 7) [Shuffle] + /a b/Conv + PWN(end).",
        "[E] Engine set up failed",
    ]
    (tmp_path / "build.log").write_bytes("\r\n".join(lines).encode(encoding))
    report = check(FUSED, "--log", tmp_path / "build.log")
    (failure,) = report["log"]
    assert not report["passed"] and report["platform"] == "TensorRT 8.5.3"
    assert failure["nodes"] == ["/a b/Conv", "end"]
    workspace, keep_float, upgrade, extract = failure["remedies"]
    assert "--memPoolSize" in workspace and "--keep-float '/a b/Conv'" in keep_float and "Upgrade" in upgrade
    for remedy in keep_float, extract:
        tare(*shlex.split(remedy.partition(": tare ")[2]))
    assert "int8" not in check(tmp_path / "model.fixed.onnx")["summary"]["work"]


def test_the_remedy_keeps_the_profile_of_the_failed_build(check, tare, tmp_path):
    shapes = "--minShapes=image:1x3x8x8 --optShapes=image:1x3x16x16 --maxShapes='image':1x3x32x32"
    (tmp_path / "build.log").write_text(f"&&&& RUNNING TensorRT.trtexec # trtexec {shapes}\n{NO_KERNEL}conv2.")
    (failure,) = check(ROOT / "examples/upscaler/upscaler.onnx", "--log", tmp_path / "build.log")["log"]
    arguments = shlex.split(failure["remedies"][0].partition(": tare build ")[2])
    assert shapes.replace("'", "") in tare("build", "--dry-run", *arguments).stdout


@pytest.mark.parametrize(
    ("line", "nodes", "remedy"),
    [
        (NO_KERNEL + "{ForeignNode[/a b/Conv_1...end]}.", ["/a b/Conv_1", "7", "end"], "workspace"),
        (
            '[E] [TRT] While parsing node number 7 [Neg -> "n"]:\n[E] only activation types allowed as input',
            ["7"],
            "biases",
        ),
        ("[E] Error[4]: end: ElementWiseOperation SUM must have same input types", ["end"], "Cast"),
        ("[I] [TRT] Calibration table does not match calibrator algorithm type.", [], "noise"),
        ("[E] Something new in 7 places", [], "does not know"),
    ],
)
def test_log_causes(check, tmp_path, line, nodes, remedy):
    (tmp_path / "build.log").write_text(line)
    (failure,) = check(FUSED, "--log", tmp_path / "build.log")["log"]
    assert failure["nodes"] == nodes and remedy in failure["remedies"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--tensorrt-version", "ten"), "not a TensorRT version"),
        (("--target", "tensorrt-8", "--tensorrt-version", "10.3"), "does not go with"),
        ((*CPU, *V8), "need a TensorRT target"),
        (("--keep-float", "end"), "belong to --fix"),
        (("--fix",), "requires --output"),
        (("--fix", "-o", "model.onnx"), "would be overwritten"),
        (("--fix", "-o", "out.onnx", "--keep-float", "edn"), "Near names: 'end'"),
        (("--fix", "-o", "out.onnx", "--keep-float", "end"), "has Q/DQ on it"),
        (("--log", "absent.log"), "absent.log: cannot read"),
    ],
)
def test_bad_options(tare, tmp_path, options, message):
    onnx.save(FUSED, tmp_path / "model.onnx")
    assert message in tare("check", "model.onnx", *options, code=2, cwd=tmp_path).stderr
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize("target", ["tensorrt", "tensorrt-8", "onnxruntime"])
def test_corpus_has_no_errors(check, shared, target):
    for path in sorted((shared / "corpus/models").glob("*.onnx")):
        report = check(path, "--target", target)
        # TensorRT-RTX refuses these two as well.
        unsupported = target != "onnxruntime" and path.stem in ("qdq_mobilenetv2_perchannel", "audio_silero_vad")
        assert report["passed"] or unsupported, (path, report["findings"])
