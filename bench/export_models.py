"""Exports a larger model from Hugging Face, with samples made from the corpus's data.

python bench/export_models.py NAME FOLDER    writes FOLDER/model.onnx, FOLDER/fit/*.npz and FOLDER/test/*.npz
"""

import sys
import wave
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tasks
import torch
import transformers
from corpus import ROOT, files

Samples = dict[str, Any]  # by file name
Export = tuple[Any, Samples, Samples]  # the module, and what to fit and to test on


def classifier(repository: str) -> Export:
    """A file's name starts with its label."""
    processor = transformers.AutoImageProcessor.from_pretrained(repository, use_fast=False)
    mean, deviation = processor.image_mean, processor.image_std

    def samples(paths: list[Path]) -> Samples:
        crops = {path.stem: np.asarray(tasks.photo(path))[16:240, 16:240] / 255 for path in paths}
        return {name: tasks.nchw((crop - mean) / deviation) for name, crop in crops.items()}

    photos = files("imagenet1k/images/*")
    model = transformers.AutoModelForImageClassification.from_pretrained(repository, attn_implementation="eager")
    return model, samples(photos[::32]), samples(photos[5::16])


def detr() -> Export:
    def samples(pattern: str) -> Samples:
        pixels = {path.stem: tasks.stretched(path, 512, 512) / 255 for path in files(pattern)[:32]}
        return {name: tasks.nchw((x - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]) for name, x in pixels.items()}

    model = transformers.DetrForObjectDetection.from_pretrained(
        "facebook/detr-resnet-50", use_pretrained_backbone=False
    )
    return model, samples("coco_train2017/images/*"), samples("coco_val2017/images/*")


def bert() -> Export:
    """Windows of 64 tokens, which overlap within each half of the text."""
    repository = "google-bert/bert-base-uncased"
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    tokens = tokenizer((ROOT / "data/tinystories/stories.txt").read_text(), add_special_tokens=False)["input_ids"]

    def samples(half: list[int]) -> Samples:
        starts = np.linspace(0, len(half) - 62, 32).astype(int)
        return {f"{at:04}": np.array([tokenizer.build_inputs_with_special_tokens(half[at : at + 62])]) for at in starts}

    model = transformers.AutoModel.from_pretrained(repository, attn_implementation="eager")
    return model, samples(tokens[: len(tokens) // 2]), samples(tokens[len(tokens) // 2 :])


def whisper() -> Export:
    """Each half of one minute's recording, rotated by whole seconds."""
    repository = "openai/whisper-tiny"
    features = transformers.WhisperFeatureExtractor.from_pretrained(repository)
    with wave.open(str(ROOT / "data/speech/test.wav")) as file:
        halves = np.split(np.frombuffer(file.readframes(60 * 16000), np.int16) / 32768, 2)

    def samples(half: Any, step: int) -> Samples:
        turned = {f"{at:02}": np.roll(half, 16000 * at) for at in range(0, 30, step)}
        return {
            name: features(x, sampling_rate=16000, return_tensors="np").input_features for name, x in turned.items()
        }

    model = transformers.WhisperModel.from_pretrained(repository, attn_implementation="eager").encoder
    return model, samples(halves[0], 2), samples(halves[1], 4)


MODELS: dict[str, Callable[[], Export]] = {
    "resnet50": partial(classifier, "microsoft/resnet-50"),
    "vit_b16": partial(classifier, "google/vit-base-patch16-224"),
    "detr": detr,
    "bert_base": bert,
    "whisper_tiny_encoder": whisper,
}


class Outputs(torch.nn.Module):  # type: ignore[misc]
    """The logits or hidden states, and a detector's boxes."""

    def __init__(self, inner: Any) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Any) -> Any:
        result = self.inner(x)
        return (result[0], result["pred_boxes"]) if "pred_boxes" in result else result[0]


def export(name: str, folder: Path) -> None:
    model, fit, test = MODELS[name]()
    for part, samples in (("fit", fit), ("test", test)):
        (folder / part).mkdir(parents=True, exist_ok=True)
        for stem, values in samples.items():
            np.savez(folder / part / f"{stem}.npz", input=values)
    example = torch.from_numpy(next(iter(fit.values())))
    names = {"input_names": ["input"], "output_names": ["output"]}
    torch.onnx.export(Outputs(model).eval(), (example,), folder / "partial", **names, opset_version=17, dynamo=False)
    (folder / "partial").rename(folder / "model.onnx")


if __name__ == "__main__":
    export(sys.argv[1], Path(sys.argv[2]))
