"""Content-Encoding. Callers see and give plain bytes, and a stored body always agrees with its header."""

from __future__ import annotations

import io
import zlib
from collections.abc import Iterator

from .._errors import NotWritten, ReadFailed
from ..limits import MAX_READ
from .bodies import Body, TemporaryBody

_GZIP = 16 + zlib.MAX_WBITS
_WINDOWS = {"gzip": _GZIP, "x-gzip": _GZIP, "deflate": zlib.MAX_WBITS}
# Anything else in the header is a label and no coding: aws-chunked describes a transfer, and "base64" or a charset is
# a common mistake.
_CODINGS = (
    *_WINDOWS,
    *("aes128gcm", "br", "compress", "dcb", "dcz", "exi", "pack200-gzip", "x-compress", "zstd"),  # IANA's registry
    *("brotli", "bz2", "bzip2", "gz", "lz4", "lzma", "snappy", "x-bzip2", "x-xz", "xz", "zip", "zlib"),
)


def decode(stored: bytes, encoding: str | None, limit: int = MAX_READ) -> bytes:
    if not encoding or not stored or not (coding := _coding(encoding)):
        return stored
    if coding not in _WINDOWS:
        raise ReadFailed("unsupported", _unknown(encoding))
    try:
        if _WINDOWS[coding] == _GZIP:
            import gzip

            plain = gzip.GzipFile(fileobj=io.BytesIO(stored)).read(limit + 1)
        else:
            inflater = zlib.decompressobj()
            plain = inflater.decompress(stored, limit + 1)
            if len(plain) <= limit and not inflater.eof:
                raise EOFError("it ends early")
            if inflater.unused_data:
                raise EOFError("more follows its end")
    except (OSError, EOFError, zlib.error) as error:
        raise ReadFailed("invalid", f"the body is not the {coding} that its Content-Encoding says: {error}") from None
    if len(plain) > limit:
        raise ReadFailed("too_large", f"the body is over {limit} bytes once decoded")
    return plain


def encode(body: Body, encoding: str | None) -> Body:
    """The body to store under a Content-Encoding. A file goes through a temporary one, removed with the body."""
    if not encoding or not (coding := _coding(encoding)):
        return body
    if coding not in _WINDOWS:
        raise NotWritten("unsupported", _unknown(encoding))
    if body.data is not None:
        return Body(zlib.compress(body.data, wbits=_WINDOWS[coding]))
    deflater = zlib.compressobj(wbits=_WINDOWS[coding])

    def compressed() -> Iterator[bytes]:
        yield from map(deflater.compress, body.chunks())
        yield deflater.flush()

    return TemporaryBody(compressed())


def _coding(encoding: str) -> str:
    return ",".join(part for part in encoding.lower().replace(" ", "").split(",") if part in _CODINGS)


def _unknown(encoding: str) -> str:
    return f"the resource has Content-Encoding {encoding[:100]!r}, and only gzip and deflate can be kept in step"
