"""A line at the end of a saved file, which holds the SHA-256 of every byte before it.

It covers every value, label and attribute, and is checked before HDF5 sees the file: HDF5 reads
damaged numbers without complaint, and can hang on damaged text. Other NetCDF readers ignore what
follows the end of the data.
"""

import hashlib

_MARK = b"\nbayesrct sha256 "
_LENGTH = len(_MARK) + 64 + 1


def checksum_line(content: bytes | memoryview) -> bytes:
    """The line to write after this content."""
    return _MARK + hashlib.sha256(content).hexdigest().encode() + b"\n"


def has_checksum(file: bytes) -> bool:
    """Whether a file ends with a checksum, right or wrong."""
    return file[-_LENGTH:].startswith(_MARK)


def matches_checksum(file: bytes) -> bool:
    """Whether a file is, byte for byte, the one whose checksum it ends with."""
    return file[-_LENGTH:] == checksum_line(memoryview(file)[:-_LENGTH])
