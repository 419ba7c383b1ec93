"""Rows of `side_by_side.py` as Markdown."""

import statistics
from collections.abc import Callable
from operator import itemgetter
from typing import Any

Row = dict[str, Any]


def markdown(heads: list[str], lines: list[list[str]]) -> str:
    return "".join("| " + " | ".join(line) + " |\n" for line in (heads, ["---"] * len(heads), *lines))


def own_run(run: str) -> str:
    """Tare's run that does the same job."""
    if run.startswith("polygraphy") or run == "compare":
        return "compare"
    if run in ("occ-fp16", "fp16-fast"):
        return "fp16-fast"
    if "fp16" in run:
        return "fp16"
    searches = run.endswith(("auto", "control", "sensitivity"))
    return "cpu-" * ("cpu" in run) + ("auto" if searches else "int8")


def summary(run: str, rows: dict[tuple[str, str], Row]) -> list[str]:
    """Means over the models on which both this run and Tare's ended well."""
    tried = [row for row in rows.values() if row["run"] == run]
    good = [row for row in tried if "problem" not in row]
    pairs = [(row, rows.get((row["model"], own_run(run)), {})) for row in good]

    def mean(key: str, form: str, value: Callable[[float, float], float], ratio: bool = False) -> str:
        values = [value(a[key], b[key]) for a, b in pairs if key in a and key in b and "problem" not in b]
        return format((statistics.geometric_mean if ratio else statistics.mean)(values), form) if values else ""

    return [
        f"`{run}` {tried[0].get('version', '')}".strip(),
        f"{len(good)} of {len(tried)}",
        f"`{own_run(run)}`",
        mean("sqnr_db", "+.1f", lambda a, b: a - b),
        mean("task", "+.2f", lambda a, b: a - b),
        mean("int8_share", "+.2f", lambda a, b: a - b),
        *(
            mean(key, ".2f", lambda a, b: max(a, 0.01) / max(b, 0.01), ratio=True)
            for key in ("seconds", "cpu_seconds", "megabytes", "latency_ms")
        ),
    ]


def goal(model: str, rows: dict[tuple[str, str], Row]) -> list[str]:
    """Tare against the most accurate and the fastest peer that leave at most 5% of the work out of INT8."""
    good = {run: row for (name, run), row in rows.items() if name == model and "sqnr_db" in row}
    peers = [
        row for run, row in good.items() if "version" in row and own_run(run) == "int8" and row["int8_share"] >= 0.95
    ]
    if not peers or not {"int8", "fast"} <= good.keys():
        return []
    best, fastest = max(peers, key=itemgetter("sqnr_db")), min(peers, key=itemgetter("cpu_seconds"))

    def costs(own: Row, peer: Row) -> list[str]:
        return [f"{own[key] / peer[key]:.2f}" for key in ("cpu_seconds", "megabytes")]

    lead = f"{good['int8']['sqnr_db'] - best['sqnr_db']:+.1f}"
    return [
        model,
        f"`{best['run']}`",
        lead,
        *costs(good["int8"], best),
        f"`{fastest['run']}`",
        *costs(good["fast"], fastest),
    ]


def detail(row: Row) -> list[str]:
    def cell(key: str, form: str) -> str:
        return format(row[key], form) if key in row else ""

    figures = [cell("sqnr_db", ".1f"), cell("task", ".1f"), cell("task_float", ".1f"), cell("int8_share", ".2f")]
    costs = [cell("seconds", ".1f"), cell("cpu_seconds", ".1f"), cell("megabytes", "d")]
    return [row["model"], f"`{row['run']}`", *figures, *costs, cell("latency_ms", ".1f"), cell("float_ms", ".1f")]


def tables(given: list[Row]) -> str:
    """Each run against Tare's, the goal on each model, the runs that failed, and every row."""
    rows = {(row["model"], row["run"]): row for row in given}
    costs = ["Seconds", "CPU seconds", "Peak MB", "Latency, ms"]
    heads = ["Run", "Models", "Against", "SQNR, dB", "Task", "INT8 share", "Time", "CPU time", "Memory", "Latency"]
    parts = [markdown(heads, [summary(run, rows) for run in dict.fromkeys(row["run"] for row in given)])]
    if goals := [line for model in dict.fromkeys(row["model"] for row in given) if (line := goal(model, rows))]:
        heads = ["Model", "Most accurate peer", "Lead, dB", "CPU time", "Memory", "Fastest peer", "`--fast`: CPU time"]
        parts.append(markdown([*heads, "Memory"], goals))
    failed: dict[tuple[str, str], list[str]] = {}
    for row in rows.values():
        if "problem" in row:
            failed.setdefault((row["run"], row["problem"]), []).append(row["model"])
    if failed:
        lines = [[f"`{run}`", ", ".join(on), why.replace("|", "\\|")] for (run, why), on in sorted(failed.items())]
        parts.append(markdown(["Run", "Failed on", "Reason"], lines))
    good = sorted((row for row in rows.values() if "problem" not in row), key=lambda row: row["model"])
    heads = ["Model", "Run", "SQNR, dB", "Task", "Float's", "INT8 share", *costs, "Float's"]
    return "\n".join([*parts, markdown(heads, list(map(detail, good)))])
