import numpy as np
import pytest
from PIL import Image
from skimage import data

from weightport.errors import WeightportError
from weightport.tasks.images import find_images, open_image

CAT = Image.fromarray(data.chelsea())


def distance(a, b):
    return np.abs(np.asarray(a, float) - np.asarray(b, float)).mean()


@pytest.mark.parametrize(
    ("mode", "name"),
    [("RGB", "a.JPG"), ("L", "a.jpeg"), ("RGBA", "a.PNG"), ("P", "a.gif"), ("CMYK", "a.jpg"), ("LA", "a.png")],
)
def test_every_mode_becomes_rgb(tmp_path, mode, name):
    (CAT.quantize() if mode == "P" else CAT.convert(mode)).save(tmp_path / name)
    image = open_image(tmp_path / name)
    assert image.mode == "RGB"
    assert distance(image, CAT.convert("L").convert("RGB") if mode.startswith("L") else CAT) < 4


def test_sixteen_bits_are_scaled(tmp_path):
    grey = CAT.convert("L")
    Image.fromarray(np.asarray(grey).astype(np.uint16) * 257).save(tmp_path / "a.png")
    assert distance(open_image(tmp_path / "a.png"), grey.convert("RGB")) == 0


def test_transparency_shows_white(tmp_path):
    Image.new("RGBA", (2, 2), (0, 0, 0, 0)).save(tmp_path / "a.png")
    assert open_image(tmp_path / "a.png").getpixel((0, 0)) == (255, 255, 255)


def test_a_rotated_photograph_stands_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    CAT.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.jpg", exif=exif)
    assert distance(open_image(tmp_path / "a.jpg"), CAT) < 4


def test_unreadable_images_are_named(tmp_path):
    CAT.save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:4000])
    (tmp_path / "empty.png").touch()
    (tmp_path / "page.jpg").write_text("<html>")
    for name in ("cut.jpg", "empty.png", "page.jpg", "missing.jpg"):
        with pytest.raises(WeightportError, match=name):
            open_image(tmp_path / name)


def test_stray_files_are_passed_over(tmp_path):
    for name in ("b.JPEG", "deep/a.png", ".DS_Store", "._b.JPEG", "Thumbs.db", "notes.txt", ".cache/c.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_images(tmp_path) == [tmp_path / "b.JPEG", tmp_path / "deep/a.png"]
