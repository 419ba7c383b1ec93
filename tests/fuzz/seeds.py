"""Writes valid files of each kind for the fuzzers to start from: seeds.py TARE FOLDER."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx.parser

PLAN = "\ufefftare plan 1\r\n# why\nint8 /stem/Conv\nfp16 head 1\nfp32 /act/Relu\n"
LOGS = [
    "[TensorRT v8503]\n[E] Could not find any implementation for node w + (Unnamed Layer* 7) [Shuffle] + /stem/Conv.",
    "[TensorRT v100300]\n[E] Could not find any implementation for node {ForeignNode[/stem/Conv...head 1]}.",
    '[E] While parsing node number 1 [Relu -> "b"]:\r\n[E] Error[4]: /act/Relu: must have same input types',
    "[W] out of memory\n[I] Calibration table does not match",
]
TABLES = [
    "x {'lowest': array([-1.5], dtype=float32), 'highest': np.float32(2.0)}\na b: 1e-3 7\n",
    '{"x": [-1, 2.5], "y": [[0], [1e-30]]}',
]


def write_arrays(folder: Path) -> None:
    stack = np.arange(24).reshape(2, 3, 4)
    for i, values in enumerate([stack.astype("f4"), np.asfortranarray(stack.astype(">i2")), np.float64(1), stack[:0]]):
        np.save(folder / f"{i}.npy", values)
        np.savez(folder / f"{i}.npz", x=values, y=values)
        np.savez_compressed(folder / f"{i}-compressed.npz", x=values)


def write_calibration(tare: Path, corpus: Path, work: Path) -> None:
    text = '<ir_version: 9, opset_import: ["" : 17]> g (float[1,8] x) => (float[1,8] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), work / "m.onnx")
    np.save(work / "x.npy", np.random.default_rng(0).normal(size=(4, 8)).astype("f"))
    commands = ["calibrate m.onnx --data x.npy -o . --tensorrt-version 8.5.3"]
    commands += [f"table convert . --to {form} --tensorrt-version 10.3.0 -o {form}.seed" for form in FORMATS]
    for command in commands:
        subprocess.run([tare, *command.split()], cwd=work, check=True, stdout=subprocess.DEVNULL)
    for form in FORMATS:
        (corpus / "tables" / form).write_bytes((work / f"{form}.seed").read_bytes())
    (corpus / "statistics/whole").write_bytes((work / "statistics.tare").read_bytes()[:-16])  # less the checksum


FORMATS = ["tensorrt", "flatbuffers", "text", "json"]
tare, corpus = (Path(word).resolve() for word in sys.argv[1:])
for name, texts in {"arrays": [], "statistics": [], "tables": TABLES, "plans": [PLAN], "logs": LOGS}.items():
    (corpus / name).mkdir(parents=True, exist_ok=True)
    for number, text in enumerate(texts):
        (corpus / name / str(number)).write_text(text)
write_arrays(corpus / "arrays")
with tempfile.TemporaryDirectory() as work:
    write_calibration(tare, corpus, Path(work))
