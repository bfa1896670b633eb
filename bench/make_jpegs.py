"""Writes 32 made-up photographs into the folder that it is given."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

random = np.random.default_rng(0)
for number in range(32):
    colours = Image.fromarray(random.integers(0, 256, (9, 12, 3), np.uint8)).resize((500, 375))
    grainy = np.asarray(colours) + random.normal(0, 12, (375, 500, 3))
    Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(Path(sys.argv[1], f"{number}.jpg"), quality=90)
