"""Makes UTF-8 of text in whatever encoding it was saved."""

import codecs
import logging
from pathlib import Path

from riskengine.errors import InputError
from riskengine.settings import Reading

log = logging.getLogger(__name__)

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def as_utf8(path: Path, raw: bytes, reading: Reading) -> bytes:
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if raw.startswith(mark)), None)
    if encoding is None and b"\0" in raw[:2]:
        encoding = "utf-16-be" if raw[0] == 0 else "utf-16-le"
    if encoding is None:
        if raw.isascii() or _is_utf8(raw):
            return raw
        encoding = reading.encoding or "cp1252"
        if reading.encoding is None:
            log.warning(
                "%s is not UTF-8, and was read as Windows-1252; if its names look wrong, give "
                "--encoding (gb18030, shift_jis, ...).",
                path.name,
            )
    try:
        return raw.decode(encoding).encode()
    except LookupError:
        raise InputError(f"--encoding {encoding} is not a known encoding.") from None
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding} text ({error}). Save it as UTF-8 CSV, Parquet or xlsx, or "
            "name its encoding with --encoding."
        ) from error


def _is_utf8(raw: bytes) -> bool:
    try:
        raw.decode()
    except UnicodeDecodeError:
        return False
    return True
