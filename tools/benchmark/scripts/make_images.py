"""make_images.py FOLDER: 64 photographs in two classes, about as large as ImageNet's."""

import sys
from pathlib import Path

from PIL import Image
from skimage import data

for label, photograph in enumerate([data.chelsea(), data.coffee()]):
    folder = Path(sys.argv[1], str(label))
    folder.mkdir(parents=True)
    for angle in range(32):
        Image.fromarray(photograph).rotate(angle).save(folder / f"{angle}.jpg")
