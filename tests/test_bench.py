"""The side-by-side benchmark: that it resumes, keeps to its limit and reports failures."""

import json
import subprocess
import sys

from conftest import ROOT

MODEL = "text_llama_stories260k"


def test_the_goal_is_set_against_the_best_peers_that_keep_the_work_in_int8(tmp_path):
    keys = ("run", "sqnr_db", "int8_share", "cpu_seconds", "megabytes")
    own = [("fast", 18, 1, 1, 100), ("int8", 27, 1, 4, 300)]
    peers = [("ort-trt-minmax", 17, 1, 5, 200), ("aimet-int8", 21, 1, 10, 600), ("modelopt-max", 30, 0.5, 2, 900)]
    rows = [
        dict(zip(keys, row, strict=True), model="m") | ({"version": "1"} if row in peers else {}) for row in own + peers
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command = [sys.executable, "-B", ROOT / "bench/side_by_side.py", "--samples", tmp_path, "--table", "--rows"]
    table = subprocess.check_output([*command, tmp_path / "rows.jsonl"], text=True)
    assert "| m | `aimet-int8` | +6.0 | 0.40 | 0.50 | `ort-trt-minmax` | 0.20 | 0.50 |" in table


def test_rows_are_kept_and_a_run_that_was_cut_off_is_tried_again(shared, tmp_path):
    def bench(*words):
        options = ["--samples", tmp_path, "--rows", tmp_path / "rows.jsonl", "--only", MODEL, "--table", *words]
        script = ROOT / "bench/side_by_side.py"
        table = subprocess.check_output([sys.executable, "-B", script, *options], text=True)
        return table, [json.loads(line) for line in (tmp_path / "rows.jsonl").read_text().splitlines()]

    table, rows = bench("--limit", "0", "fast")
    assert f"| `fast` | {MODEL} | not done after 0 CPU seconds |" in table
    table, rows = bench("fast")
    assert len(rows) == 2 and rows[1]["sqnr_db"] > 15 and rows[1]["cpu_seconds"] > 0 and rows[1]["latency_ms"] > 0
    assert f"| {MODEL} | `fast` | {rows[1]['sqnr_db']:.1f} |" in table and "not done" not in table
    assert bench("fast") == (table, rows)
