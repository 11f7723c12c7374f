"""Make the pictures in docs/images.md: python examples/pictures.py docs/pictures/images.png"""

import sys

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import sumprod as sp

WIDTH, HEIGHT, GAP = 240, 150, 6
generator = np.random.default_rng(0)


def drawn(background, paint):
    image = Image.new("L", (WIDTH, HEIGHT), background)
    paint(ImageDraw.Draw(image))
    return np.asarray(image)


def word(pen):
    pen.text((WIDTH / 2, HEIGHT / 2), "sum", 255, ImageFont.load_default(110), anchor="mm", stroke_width=3)


def shapes(pen):
    pen.rectangle((25, 30, 115, 120), 130)
    pen.ellipse((90, 20, 190, 110), 200)
    pen.polygon([(150, 135), (225, 135), (205, 70)], 95)


def scratches(pen):
    for _ in range(9):
        pen.line(generator.integers(0, [WIDTH, HEIGHT] * 2).tolist(), 255, 3)


scene = drawn(45, shapes)
flipped = (drawn(0, word) > 127) ^ (generator.random(scene.shape) < 0.2)
grainy = (scene + generator.normal(0, 25, scene.shape)).clip(0, 255).astype(np.uint8)
is_scratched = drawn(0, scratches) > 0
scratched = np.where(is_scratched, 255, scene).astype(np.uint8)

results = [sp.images.denoise(flipped, noise=0.2), sp.images.denoise(grainy), sp.images.inpaint(scratched, is_scratched)]
sheet = Image.new("L", (3 * WIDTH + 2 * GAP, 3 * HEIGHT + 2 * GAP), 255)
for row, (before, found) in enumerate(zip([flipped, grainy, scratched], results, strict=True)):
    for column, panel in enumerate([before, found.picture, (255 * found.uncertainty).astype(np.uint8)]):
        sheet.paste(Image.fromarray(panel), (column * (WIDTH + GAP), row * (HEIGHT + GAP)))
sheet.save(sys.argv[1], optimize=True)
