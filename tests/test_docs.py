"""The fenced examples of the manual run in their order, on the example upscaler."""

import os
import re
import shutil
import subprocess

import pytest
from conftest import ROOT


@pytest.mark.parametrize("page", ["python.md", "coming-from.md"])
def test_the_examples_run(page, tmp_path, monkeypatch):
    shutil.copy(ROOT / "examples/upscaler/upscaler.onnx", tmp_path / "model.onnx")
    shutil.copytree(ROOT / "examples/upscaler/images", tmp_path / "images")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(ROOT / "build"), prepend=os.pathsep)
    examples = re.findall(r"^```(python|sh)\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)
    assert examples
    names = {}
    for language, code in examples:
        if language == "python":
            exec(code, names)
        else:
            subprocess.run(["sh", "-e", "-c", code], check=True)
