"""Reads a file that a client sent: as its bytes, as base64 or as a data: URL. Nothing is ever fetched."""

from __future__ import annotations

import base64
import binascii
import re
from urllib.parse import unquote_to_bytes

from rows import BadInput, Row

FORMS = "Send the file's bytes, its base64 or a data: URL."
# Every format of picture or sound has a byte outside base64's alphabet by then.
HEAD_BYTES = 256
MAX_PATH_BYTES = 4096
URL = re.compile(rb"\s*[a-z][a-z0-9+.-]*://", re.IGNORECASE)
DATA_URL = re.compile(rb"\s*data:([^,]{0,256}),", re.IGNORECASE)
# "/9j/" starts a JPEG's base64 and "//" an MP3's, but no format's starts with a slash and a letter up to v.
PATH = re.compile(rb"(?:/[A-Za-v]|[.~]{1,2}/|[A-Za-z]:\\)[^\x00-\x1f]*|[^\x00-\x1f]+\.[A-Za-z0-9]{2,5}")
BASE64 = re.compile(rb"[A-Za-z0-9+/_=\s-]+")
FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def file_in(row: Row, name: str) -> bytes:
    sent: bytes = row.get(name, b"")
    file = _unwrap(sent, name)
    if not file:
        raise BadInput(f"input '{name}' is empty. {FORMS}")
    return file


def _unwrap(sent: bytes, name: str) -> bytes:
    if header := DATA_URL.match(sent):
        body = unquote_to_bytes(sent[header.end() :])
        return _from_base64(body, name) if header[1].lower().endswith(b";base64") else body
    if URL.match(sent):
        raise BadInput(f"input '{name}' is a URL, and the server fetches none. {FORMS}")
    if len(sent) <= MAX_PATH_BYTES and PATH.fullmatch(sent.strip()):
        raise BadInput(f"input '{name}' is a file's name, and the server opens none. {FORMS}")
    return _from_base64(sent, name) if BASE64.fullmatch(sent[:HEAD_BYTES]) else sent


def _from_base64(text: bytes, name: str) -> bytes:
    digits = text.translate(FROM_URL_SAFE, b" \t\r\n").rstrip(b"=")
    try:
        return base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
    except binascii.Error:
        raise BadInput(f"input '{name}' is neither a file nor valid base64. {FORMS}") from None
