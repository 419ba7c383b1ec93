"""The side-by-side benchmark: that it resumes, keeps to its limit and reports failures."""

import json
import subprocess
import sys

from conftest import ROOT

MODEL = "text_llama_stories260k"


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
