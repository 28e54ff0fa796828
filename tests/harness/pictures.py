"""A picture of one pixel, and a way to find it in a request to the model."""

import base64

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def count_in(request, content=PNG):
    return request.raw.count(base64.b64encode(content))
