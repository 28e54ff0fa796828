"""The kinds of picture that a session can hold, and how to recognise them."""

import re

MAX_IMAGE_BYTES = 4_000_000

# Each media type has a regular expression for the first bytes of its files.
SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
    "image/bmp": rb"BM....\0\0\0\0",
}


def image_type(content: bytes) -> str | None:
    """The media type of a picture, or None if the content is no picture that we know."""
    for mime, signature in SIGNATURES.items():
        if re.match(signature, content, re.DOTALL):
            return mime
    return None
