"""Picture files of every kind that clients send, and what transformers' pipelines make of them."""

import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageDraw
from transformers.image_utils import load_image


def scene(width=320, height=241, seed=0):
    """Smooth colours, sharp edges and no symmetry."""
    random = np.random.default_rng(seed)
    picture = Image.fromarray(random.integers(0, 256, (9, 12, 3), np.uint8)).resize((width, height))
    draw = ImageDraw.Draw(picture)
    for x, y, size in random.random((12, 3)):
        box = [x * width, y * height, (x + size / 4) * width, (y + size / 4) * height]
        draw.ellipse(box, tuple(random.integers(0, 256, 3).tolist()), "black")
    return picture


def saved(picture, format="PNG", **options):
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def turned(orientation, format="JPEG"):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return saved(scene(), format, exif=exif)


def png(width, height, depth, colour, rows=b""):
    """Pillow writes neither 16-bit colour nor a header that lies."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, b"IDAT" + zlib.compress(rows), b"IEND")))


def translucent():
    picture = scene()
    picture.putalpha(scene(seed=1).convert("L").point(lambda value: min(max(4 * value - 400, 0), 255)))
    return picture


def inked():
    return Image.merge("CMYK", [*scene().split(), scene(seed=1).convert("L").point(lambda value: value // 2)])


def deep(picture):
    return np.asarray(picture).astype(np.uint16) * 256 + 99


PICTURES = {
    "jpeg": saved(scene(), "JPEG"),
    "progressive": saved(scene(203, 411), "JPEG", progressive=True),
    "large": saved(scene(4000, 3000), "JPEG"),
    "turned": turned(6),
    "mirrored": turned(5),
    "turned png": turned(8, "PNG"),
    "alpha": saved(translucent()),
    "grey with alpha": saved(translucent().convert("LA")),
    "palette": saved(scene().quantize(64), transparency=3),
    "grey": saved(scene().convert("L"), "JPEG"),
    "one bit": saved(scene().convert("1")),
    "16-bit grey": saved(Image.fromarray(deep(scene().convert("L")))),
    "16-bit colour": png(
        320, 241, 16, 2, b"".join(b"\0" + row.astype(">u2").tobytes() for row in deep(scene()))
    ),
    "cmyk": saved(inked(), "JPEG"),
    "webp": saved(scene(), "WEBP"),
    "gif": saved(scene(), "GIF", save_all=True, append_images=[scene(seed=1)]),
    "tiff": saved(scene(), "TIFF", compression="tiff_lzw"),
    "one pixel": saved(Image.new("RGB", (1, 1), (200, 30, 90))),
    "wide": saved(scene(301, 2)),
    "tall": saved(scene(3, 400)),
}
# The library would enlarge these to 13 GB.
THREADS = [saved(Image.new("RGB", size, (200, 30, 90))) for size in ((65_535, 1), (1, 65_535))]
# With what its refusal says.
FAULTS = [
    *(
        (PICTURES[name][:3000], "truncated")
        for name in ("jpeg", "progressive", "alpha", "webp", "gif", "tiff")
    ),
    (PICTURES["jpeg"][:20], "truncated"),
    (png(9000, 9000, 8, 2), "9000 x 9000 pixels, and the limit is 67108864"),
    (png(1, 70_000, 8, 2), "65535 on a side"),
    (saved(Image.new("F", (4, 4)), "TIFF"), "32-bit"),
    (b'<?xml version="1.0"?>\n<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>', "is SVG"),
    (saved(scene(9, 9), "EPS"), "is PostScript"),
    (saved(scene(9, 9), "PDF"), "is PDF"),
    (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "is HEIC"),
    (saved(scene(9, 9), "PPM"), "not a picture"),
    (b"http://127.0.0.1:1/cat.jpg", "fetches none"),
    (b"photos/cat.jpg", "opens none"),
    (b"", "is empty"),
]


def as_the_library_reads(file):
    picture = Image.open(io.BytesIO(file))
    # The library would clip it to white.
    return load_image(scene().convert("L") if picture.mode == "I;16" else picture)
