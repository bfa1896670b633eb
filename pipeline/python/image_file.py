"""Decodes a picture's file to upright RGB, as transformers' pipelines do."""

from __future__ import annotations

import io
import re

import numpy as np
from PIL import Image, ImageOps

from rows import BadInput

# Raster formats only: for others, Pillow may start a program.
FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "TIFF", "BMP"]
REMEDY = "Send a JPEG, PNG, WebP, GIF, TIFF or BMP file."
# By how their files start. Pillow says no more than "unidentified" of one whose header is broken.
KNOWN = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|GIF8|II[*+]\0|MM\0[*+]|BM....\0\0", re.DOTALL)
REFUSED = {
    "AVIF": re.compile(rb"....ftypavi[fs]", re.DOTALL),
    "HEIC": re.compile(rb"....ftyp(he[iv][cxms]|m[is]f1)", re.DOTALL),
    "PDF": re.compile(rb"%PDF"),
    "PostScript": re.compile(rb"%!PS"),
    "SVG": re.compile(rb"[^\0]{0,512}<svg"),
}
# JPEG's own limit. Resizing costs memory by the side, however few the pixels.
MAX_SIDE = 65_535

# The parameter max_pixels takes its place.
Image.MAX_IMAGE_PIXELS = None


class Decoder:
    def __init__(self, parameters: dict[str, str]) -> None:
        limit = parameters.get("max_pixels", "")
        if not re.fullmatch(r"[1-9]\d*", limit):
            raise ValueError("the parameter max_pixels must be a whole number above 0")
        self.max_pixels = int(limit)
        self.background = parameters.get("background", "none")
        if not re.fullmatch(r"none|#[0-9a-fA-F]{6}", self.background):
            raise ValueError("the parameter background must be none, or a colour such as #ffffff")

    def decode(self, file: bytes) -> Image.Image:
        try:
            picture = Image.open(io.BytesIO(file), formats=FORMATS)  # Reads only the header.
            self._check(picture)
            ImageOps.exif_transpose(picture, in_place=True)
            return self._to_rgb(picture)
        except (BadInput, MemoryError):
            raise
        except Image.UnidentifiedImageError:
            raise _unidentified(file) from None
        except Exception as error:  # Pillow's decoders raise many kinds.
            raise _damaged(str(error)) from None

    def _check(self, picture: Image.Image) -> None:
        width, height = picture.size
        size = f"the picture has {width} x {height} pixels"
        if width * height > self.max_pixels:
            raise BadInput(
                f"{size}, and the limit is {self.max_pixels} in all. "
                "Send a smaller one, or raise the parameter max_pixels."
            )
        if max(width, height) > MAX_SIDE:
            raise BadInput(f"{size}, and the limit is {MAX_SIDE} on a side. Send a smaller one.")
        if picture.mode in ("I", "F"):
            raise BadInput(
                "the picture has signed or 32-bit samples, whose range is unknown. Save it with 8 or 16 bits."
            )

    def _to_rgb(self, picture: Image.Image) -> Image.Image:
        if picture.mode.startswith("I;16"):  # Pillow would clip it. Colour it has scaled already.
            picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
        if self.background != "none" and picture.has_transparency_data:
            behind = Image.new("RGBA", picture.size, self.background)
            picture = Image.alpha_composite(behind, picture.convert("RGBA"))
        return picture if picture.mode == "RGB" else picture.convert("RGB")


def _unidentified(file: bytes) -> BadInput:
    if KNOWN.match(file):
        return _damaged("its header cannot be read")
    for name, start in REFUSED.items():
        if start.match(file):
            return BadInput(f"the file is {name}, which is not decoded. Convert it to JPEG or PNG.")
    return BadInput(f"the file is not a picture. {REMEDY}")


def _damaged(cause: str) -> BadInput:
    return BadInput(f"the picture is truncated or damaged: {cause}. Send the whole file.")
