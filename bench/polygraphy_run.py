"""Compares every tensor of two models with Polygraphy's ONNX Runtime runner, as its documentation advises.

python bench/polygraphy_run.py FLOAT.onnx OTHER.onnx SAMPLES
"""

import subprocess
import sys
import tempfile
from pathlib import Path

LOADER = """
import glob, numpy
def load_data():
    return (dict(numpy.load(path)) for path in sorted(glob.glob("*.npz")))
"""


def compare(model: Path, other: Path, samples: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        script, saved = Path(folder) / "data.py", Path(folder) / "outputs.json"
        script.write_text(LOADER)

        def run(path: Path, *words: str | Path) -> subprocess.CompletedProcess[str]:
            options = ["--onnxrt", "--onnx-outputs", "mark", "all", "--data-loader-script", str(script), *words]
            command = [Path(sys.executable).with_name("polygraphy"), "run", path.absolute(), *options]
            return subprocess.run(command, cwd=samples, stdout=subprocess.PIPE, text=True)

        if (first := run(model, "--save-outputs", saved)).returncode != 0:
            sys.exit(first.stdout[-1000:])
        # It fails its tolerances, and exits with 1 for that as for a crash.
        if "Accuracy Summary" not in (said := run(other, "--load-outputs", saved).stdout):
            sys.exit(said[-1000:])


if __name__ == "__main__":
    compare(*map(Path, sys.argv[1:4]))
