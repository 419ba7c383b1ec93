"""Draws the example's pictures: shapes, strokes and stripes on cloudy backgrounds. A seed always gives the same one."""

import numpy as np
from PIL import Image, ImageDraw

OVERSAMPLING = 3  # Pillow draws without antialiasing


def colour(rng: np.random.Generator) -> tuple[int, ...]:
    return tuple(int(level) for level in rng.integers(0, 256, 3))


def clouds(rng: np.random.Generator, size: tuple[int, int]) -> Image.Image:
    """Noise whose strength falls with its frequency, as that of photographs does."""
    picture = Image.new("RGB", size, colour(rng))
    for cells in (3, 8, 24, 64):
        noise = Image.fromarray(rng.integers(0, 256, (cells, cells, 3), np.uint8))
        picture = Image.blend(picture, noise.resize(size, Image.Resampling.BICUBIC), 1.5 / cells**0.75)
    return picture


def stripes(rng: np.random.Generator, size: tuple[int, int]) -> Image.Image:
    angle, period = rng.uniform(0, np.pi), rng.uniform(6, 20) * OVERSAMPLING
    rows, columns = np.ogrid[: size[1], : size[0]]
    mask = (rows * np.sin(angle) + columns * np.cos(angle)) % period < period / 2
    first, second = Image.new("RGB", size, colour(rng)), Image.new("RGB", size, colour(rng))
    return Image.composite(first, second, Image.fromarray(mask))


def add_shape(rng: np.random.Generator, picture: Image.Image) -> None:
    side = int(min(picture.size) * rng.uniform(0.1, 0.6))
    mask = Image.new("L", (side, side))
    pen, width = ImageDraw.Draw(mask), int(rng.integers(1, 4)) * OVERSAMPLING
    corners = rng.integers(0, side, 8).tolist()
    match rng.integers(4):
        case 0:
            pen.ellipse((0, 0, side - 1, side - 1), fill=255)
        case 1:
            pen.ellipse((0, 0, side - 1, side - 1), outline=255, width=width)
        case 2:
            pen.polygon(corners, fill=255)
        case _:
            pen.line(corners, fill=255, width=width)
    fill = stripes(rng, mask.size) if rng.random() < 0.25 else clouds(rng, mask.size)
    left, top = (int(rng.integers(extent)) - side // 2 for extent in picture.size)
    picture.paste(fill, (left, top), mask)


def scene(seed: int, width: int, height: int) -> tuple[Image.Image, Image.Image]:
    """A picture of this size, and the one of twice the size that it was shrunk from."""
    rng = np.random.default_rng(seed)
    picture = clouds(rng, (2 * OVERSAMPLING * width, 2 * OVERSAMPLING * height))
    for _ in range(rng.integers(12, 36)):
        add_shape(rng, picture)
    large = picture.reduce(OVERSAMPLING)
    return large.resize((width, height), Image.Resampling.BICUBIC), large
