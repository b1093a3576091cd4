"""How each format's files begin, as patterns for their first bytes."""

import re

NPY = b"\x93NUMPY"
ZIP = b"PK"
SAFETENSORS = rb"(?s:.{4})\0{4}\{"  # The length of a JSON header, and its first byte.
MSGPACK = rb"[\x81-\x8f\xde\xdf\xc7-\xc9]"  # A map, or a bare array.
NPY_SEQUENCE = rb"(\{[^\n]*\n)?" + NPY
# Any msgpack container. Neither ASCII text nor a byte-order mark starts so.
AGGREGATE = rb"[\x80-\x9f\xc7-\xc9\xdc-\xdf]"

HEAD_BYTES = 2**12
# Stricter than MSGPACK, since it must tell weights from logs: the map's first key is a string.
_FLAX = rb"(?s:[\x81-\x8f]|\xde..|\xdf....)[\xa0-\xbf\xd9]|(?s:\xc7.|\xc8..|\xc9....)\x01\x93"


def is_weights(head: bytes) -> bool:
    """Whether a file that starts so is in a format that jaxcross reads."""
    forms = (_FLAX, SAFETENSORS, NPY_SEQUENCE, ZIP + b"\x03\x04")
    return any(re.match(form, head) for form in forms)
