"""Installs each peer from PyPI into an environment of its own, since their version pins conflict.

uv does the installing: it links all environments to one copy of PyTorch.
"""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

# The packages, with the peer's own first, and the modules that its runs import.
PEERS = {
    "ort": ("onnxruntime onnx sympy", "onnxruntime.quantization"),
    "nncf": ("nncf onnx onnxruntime", "nncf, onnxruntime.quantization"),
    "modelopt": ("nvidia-modelopt[onnx]", "modelopt.onnx.quantization, modelopt.onnx.autocast"),
    "aimet": ("aimet-onnx onnxruntime", "aimet_onnx, onnxruntime.quantization"),
    "quark": ("amd-quark torch onnxruntime", "quark.onnx"),
    "occ": ("onnxconverter-common onnxruntime packaging", "onnxconverter_common, onnxruntime.quantization"),
    "polygraphy": ("polygraphy onnx onnxruntime", "polygraphy.tools, onnx, onnxruntime"),
    "export": ("transformers<5 timm torch onnx onnxruntime pillow", "transformers"),
}


def variables(python: Path) -> dict[str, str]:
    """As in an activated environment. Without byte code, every import would be timed with its compilation."""
    kept = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    # No telemetry, and no spinning, which makes PyTorch ten times slower on a busy machine.
    return kept | {"PATH": f"{python.parent}{os.pathsep}{kept['PATH']}", "NNCF_CI": "1", "OMP_WAIT_POLICY": "PASSIVE"}


def call(program: Path, *words: str | Path) -> str:
    return subprocess.run([program, *words], check=True, capture_output=True, text=True, env=variables(program)).stdout


def install(peer: str, root: Path) -> Path:
    packages, python = PEERS[peer][0], root / peer / "bin/python"
    ready, uv = root / peer / "ready", root / "uv/bin/uv"
    if ready.exists() and ready.read_text() == packages:
        return python
    print(f"installing {packages}", file=sys.stderr)
    if not uv.exists():
        call(Path(sys.executable), "-m", "pip", "install", "--target", root / "uv", "uv")
    call(uv, "venv", "--cache-dir", root / "cache", "--clear", "--python", sys.executable, root / peer)
    call(uv, "pip", "install", "--cache-dir", root / "cache", "--python", python, *packages.split())
    ready.write_text(packages)
    return python


@cache
def python_with(peer: str, root: Path | None) -> tuple[Path, str]:
    """The interpreter, which is this one without a root, and the peer's version. Raises CalledProcessError.

    The first import is made here so that no run pays for it: Quark compiles its operators then.
    """
    python, (packages, modules) = install(peer, root) if root else Path(sys.executable), PEERS[peer]
    own = packages.split()[0].split("[")[0].split("<")[0]
    script = f"import {modules}, importlib.metadata as m; print(m.version('{own}'))"
    return python, call(python, "-c", script).split()[-1]
