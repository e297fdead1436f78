"""Sizes past which an input is refused, before it can exhaust the machine."""

from riskengine.errors import InputError

MAX_ROWS = 1_000_000_000
MAX_WHOLE_ROWS = 50_000_000  # of a file that one process must hold
MAX_CELL = 1_000_000  # twice the longest legal schedule
MAX_UNPACKED = 2 << 30
MAX_SCHEDULE = 20_000
MAX_YEARS = 100
MAX_LEGS = 20


def check_size(name: object, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"{name} has {count:,} {what}; the limit is {limit:,}.")


def check_whole(name: object, rows: int) -> None:
    check_size(name, rows, MAX_ROWS, "rows")
    if rows > MAX_WHOLE_ROWS:
        raise InputError(
            f"{name} has {rows:,} rows, and the limit is {MAX_WHOLE_ROWS:,} for a file read "
            "whole. A larger portfolio must be Parquet, or an uncompressed UTF-8 CSV with one "
            "heading row, rows of equal length and no line break in a cell."
        )


def check_unpacked(name: object, size: int) -> None:
    if size > MAX_UNPACKED:
        raise InputError(
            f"{name} unpacks to more than the limit of {MAX_UNPACKED >> 30} GiB; save it as "
            "Parquet or as plain CSV."
        )
