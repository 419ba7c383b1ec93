"""The example's model and images are what its script says they are."""

import numpy as np
from conftest import ROOT
from PIL import Image

EXAMPLE = ROOT / "examples/upscaler"


def test_the_upscaler_beats_bicubic_on_the_images_that_ship(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    import train

    for seed in train.EXAMPLE_SEEDS:
        np.testing.assert_array_equal(Image.open(EXAMPLE / f"images/{seed:02}.png"), train.example(seed)[0])
    ours, bicubic = train.scores(EXAMPLE / "upscaler.onnx")
    assert ours > bicubic + 1.5
