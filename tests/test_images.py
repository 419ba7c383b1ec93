"""Images reach the model as Pillow and NumPy would prepare them."""

import io
import struct
import zlib

import numpy as np
import pytest
from feeding import Feeder
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

ANY, BYTES = "float[N,3,H,W] x", "uint8[1,H,W,3] x"
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


@pytest.fixture
def feed(tare, tmp_path):
    return Feeder(tare, tmp_path)


def picture(width=48, height=32):
    """Smooth, so that resampling filters agree on it, and unlike itself when turned, flipped or shifted."""
    cells = np.random.default_rng(0).integers(0, 256, (4, 4, 3), np.uint8)
    return Image.fromarray(cells).resize((width, height), Image.Resampling.BICUBIC)


def nchw(pixels):
    return np.asarray(pixels, float).transpose(2, 0, 1)[None]


def png(width, height, depth, rows):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", width, height, depth, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


FILES = [
    ("a.jpg", "RGB", {}),
    ("a.JPEG", "RGB", {"progressive": True}),
    ("a.jpg", "L", {}),
    ("a.jpg", "CMYK", {}),
    ("a.png", "RGB", {}),
    ("a.PNG", "RGBA", {}),
    ("a.png", "L", {}),
    ("a.png", "LA", {}),
    ("a.png", "1", {}),
    ("a.png", "P", {}),
    ("a.png", "P", {"transparency": 3}),
    ("misnamed.jpg", "RGB", {"format": "PNG"}),
    ("a.bmp", "RGB", {}),
    ("a.bmp", "P", {}),
    ("a.ppm", "RGB", {}),
    ("a.pgm", "L", {}),
    ("a.webp", "RGB", {}),
    ("a.webp", "RGBA", {"lossless": True}),
    ("a.tif", "RGB", {}),
    ("a.tif", "CMYK", {}),
    ("a.tiff", "L", {"compression": "tiff_lzw"}),
]


@pytest.mark.parametrize(("name", "mode", "settings"), FILES)
def test_formats(feed, tmp_path, name, mode, settings):
    image = picture().convert(mode)
    if mode.endswith("A"):
        image.putalpha(100)
    image.save(tmp_path / name, **settings)
    expected = Image.open(tmp_path / name).convert("RGB")
    assert_allclose(feed.x(BYTES, f"--data {name}")[0].astype(int), expected, atol=2 if mode == "CMYK" else 0)


@pytest.mark.parametrize(("name", "mode", "settings"), FILES)
def test_truncated_files_are_refused(feed, tmp_path, name, mode, settings):
    picture(96, 64).convert(mode).save(tmp_path / name, **settings)
    content = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) * 3 // 4])
    assert f"tare: {name}: is damaged, truncated" in feed.error(ANY, f"--data {name}")


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>"])
def test_files_that_are_no_images(feed, tmp_path, content):
    (tmp_path / "a.jpg").write_bytes(content)
    assert "a.jpg: is damaged, truncated, or no image" in feed.error(ANY, "--data a.jpg")


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm", "colour.png"])
def test_16_bits_keep_their_precision(feed, tmp_path, name):
    levels = np.random.default_rng(0).integers(0, 65536, (4, 5, 3), np.uint16)
    if name == "colour.png":
        (tmp_path / name).write_bytes(png(5, 4, 16, b"".join(b"\0" + row.astype(">u2").tobytes() for row in levels)))
    else:
        levels[...] = levels[..., :1]
        Image.fromarray(levels[..., 0]).save(tmp_path / name)
    assert_allclose(feed.x(ANY, f"--data {name}"), nchw(levels) / 65535, atol=1e-6)
    padded = feed.x(ANY, f"--data {name} --size 5x6 --resize letterbox --scale 1")
    assert_allclose(padded[0, :, 0], 114, atol=1e-4)


def test_alpha_in_tiff_blends_with_black(feed, tmp_path):
    Image.new("RGBA", (2, 2), (200, 100, 50, 51)).save(tmp_path / "a.tif")
    assert feed.x(BYTES, "--data a.tif")[0, 0, 0].tolist() == [40, 20, 10]


def test_float_pixels_are_refused(feed, tmp_path):
    picture().convert("F").save(tmp_path / "a.tif")
    assert "a.tif: is damaged, truncated, or no image of 8 or 16 bits" in feed.error(ANY, "--data a.tif")


@pytest.mark.parametrize(
    ("name", "orientation"), [*(("a.jpg", turn) for turn in range(1, 9)), ("a.png", 6), ("a.webp", 8), ("a.tif", 6)]
)
def test_exif_orientation(feed, tmp_path, name, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    picture().save(tmp_path / name, exif=exif)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO((tmp_path / name).read_bytes())))
    assert expected.size == ((32, 48) if orientation > 4 else (48, 32))
    assert_array_equal(feed.x(BYTES, f"--data {name}")[0], expected)


@pytest.mark.parametrize("side", [16_000, 100_000])
def test_too_many_pixels_are_refused_before_decoding(feed, tmp_path, side):
    (tmp_path / "a.png").write_bytes(png(side, side, 8, bytes(100)))
    assert "a.png: the image is past the limit of 250 million pixels" in feed.error(ANY, "--data a.png")


@pytest.mark.parametrize(
    ("declared", "shape"),
    [
        ("[1,3,20,30]", (1, 3, 20, 30)),
        ("[N,20,30,3]", (1, 20, 30, 3)),
        ("[N,1,20,30]", (1, 1, 20, 30)),
        ("[N,20,30,1]", (1, 20, 30, 1)),
        ("[N,20,30]", (1, 20, 30)),
        ("[3,20,30]", (3, 20, 30)),
        ("[H,W,3]", (32, 48, 3)),
        ("[1,H,W,3]", (1, 32, 48, 3)),
        ("[N,C,H,W]", (1, 3, 32, 48)),
        ("[N,20,30,C]", (1, 20, 30, 3)),
        ("[1,1,3,20,30]", (1, 1, 3, 20, 30)),
        ("[N,3,16,W]", (1, 3, 16, 24)),
        ("[N,3,H,96]", (1, 3, 64, 96)),
        ("[2,3,20,30]", (2, 3, 20, 30)),
    ],
)
def test_size_and_layout_come_from_the_model(feed, tmp_path, declared, shape):
    picture().save(tmp_path / "a.png")
    fed = feed.x(f"float{declared} x", "--data a.png --scale 1")
    assert fed.shape == shape
    height, width = (side for side in shape if side > 3)
    expected = np.asarray(picture().convert("RGB" if 3 in shape else "L").resize((width, height), Image.BILINEAR))
    if 3 in shape and shape[-1] != 3:
        expected = nchw(expected)
    assert np.abs(fed.squeeze() - expected.squeeze()).mean() < 1.5


def test_shrinking_does_not_alias(feed, tmp_path):
    Image.fromarray(np.tile(np.uint8([0, 255, 0]), (30, 10))).save(tmp_path / "a.png")
    assert_array_equal(feed.x(BYTES, "--data a.png --size 10"), 85)


@pytest.mark.parametrize("size", [(200, 100), (100, 200), (30, 40), (1, 1), (3000, 1)])
def test_crop_and_letterbox(feed, tmp_path, size):
    picture(*size).save(tmp_path / "a.png")
    cropped = feed.x(BYTES, "--data a.png --size 60x40 --resize crop")[0].astype(int)
    boxed = feed.x(BYTES, "--data a.png --size 60x40 --resize letterbox")[0].astype(int)
    assert cropped.shape == boxed.shape == (40, 60, 3)
    if size[0] < 3000:
        assert np.abs(cropped - ImageOps.fit(picture(*size), (60, 40), Image.BILINEAR)).mean() < 4
        assert np.abs(boxed - ImageOps.pad(picture(*size), (60, 40), Image.BILINEAR, (114,) * 3)).mean() < 2


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", lambda pixels: pixels / 255),
        ("--channels bgr --scale 1", lambda pixels: pixels[..., ::-1]),
        ("--scale 1/127.5 --mean 1", lambda pixels: pixels / 127.5 - 1),
        ("--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225", lambda pixels: (pixels / 255 - MEAN) / STD),
        ("--channels bgr --scale 1 --mean 104,117,123", lambda pixels: pixels[..., ::-1] - [104, 117, 123]),
    ],
)
def test_levels(feed, tmp_path, options, expected):
    picture().save(tmp_path / "a.png")
    values = expected(np.asarray(picture(), float))
    assert_allclose(feed.x(ANY, f"--data a.png {options}"), nchw(values), atol=1e-5)
    assert_allclose(feed.x("float16[1,H,W,3] x", f"--data a.png {options}")[0], values, 1e-3, 1e-5)


def test_imagenet_preset(feed, tmp_path):
    picture(300, 256).save(tmp_path / "a.png")
    pixels = np.asarray(picture(300, 256))[16:240, 38:262]
    expected = nchw((pixels / 255 - MEAN) / STD)
    assert_allclose(feed.x(ANY, "--data a.png --preset imagenet"), expected, atol=1e-5)
    assert_allclose(feed.x(ANY, "--data a.png --preset imagenet --channels bgr"), expected[:, ::-1], atol=1e-5)
    assert_allclose(feed.x(ANY, "--data a.png --preset imagenet --mean 0 --std 1"), nchw(pixels) / 255, atol=1e-5)
    assert_array_equal(feed.x(BYTES, "--data a.png --preset imagenet")[0], pixels)


def test_yolo_preset(feed, tmp_path):
    picture(640, 480).save(tmp_path / "a.png")
    expected = np.pad(picture(640, 480), ((80, 80), (0, 0), (0, 0)), constant_values=114)
    assert_allclose(feed.x(ANY, "--data a.png --preset yolo"), nchw(expected) / 255, atol=1e-6)
    assert feed.x("float[1,3,32,32] x", "--data a.png --preset yolo").shape == (1, 3, 32, 32)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ("float[1,784] x", "", "The input 'x' float32 [1,784] is no image of 1 or 3 channels"),
        ("float[1,4,H,W] x", "", "is no image of 1 or 3 channels"),
        ("float[1,3,20,30] x", "--size 20x30", "--size 20x30 (width x height) does not fit the input 'x'"),
        (ANY, "--size 0x5", "--size 0x5 has no pixels"),
        (ANY, "--size 20000", "past the limit of 250 million pixels"),
        (ANY, "--size big", "cannot read 'big'. Write it like 640x480"),
        (ANY, "--resize crop", "--resize needs a size"),
        (ANY, "--mean 0,5,0,5,0,5", "--mean has 6 values, but the model's images have 3 channels"),
        ("float[1,1,H,W] x", "--std 1,1,1", "--std has 3 values, but the model's images have 1 channel."),
        (ANY, "--std 0", "only --mean may be 0"),
        (ANY, "--scale 1/0", "must be finite"),
        (ANY, "--mean nan", "must be finite"),
        (ANY, "--mean 123.7,116.3,103.5", "123.7 looks meant for 0..255. Add --scale 1"),
        ("int8[1,3,H,W] x", "", "does not fit the input 'x' int8"),
        (f"{ANY}, float[N,3,H,W] y", "", "an image serves one input, but the model needs 'x', 'y'"),
    ],
)
def test_options_that_contradict_the_model(feed, tmp_path, inputs, options, message):
    picture().save(tmp_path / "a.png")
    assert message in feed.error(inputs, f"--data a.png {options}")


def test_a_fixed_batch_needs_one_size(feed, tmp_path):
    picture(8, 8).save(tmp_path / "a.png")
    picture(9, 8).save(tmp_path / "b.png")
    assert "Give samples one size (images: --size)" in feed.error("float[2,3,H,W] x", "--data .")
    assert feed.x("float[2,3,H,W] x", "--data . --size 6").shape == (2, 3, 6, 6)
