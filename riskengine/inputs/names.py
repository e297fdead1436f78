"""Matches the tickers of one file to those of another."""

import re
from collections.abc import Collection, Iterable

_VENDOR_SUFFIX = re.compile(r"( [a-z]{2})? (equity|index)$|[. ](us|n|o|oq)$")


def matched(names: Collection[str], known: Iterable[str]) -> list[str]:
    """Each name as `known` spells it, if only its case differs. Case matters where `known` has
    several spellings, since BCPC and BCpC are two securities."""
    spellings: dict[str, list[str]] = {}
    for name in known:
        spellings.setdefault(name.casefold(), []).append(name)
    alike = (spellings.get(name.casefold(), []) for name in names)
    return [one[0] if len(one) == 1 else name for name, one in zip(names, alike, strict=True)]


def _stem(name: str) -> str:
    return re.sub(r"[\W_]", "", _VENDOR_SUFFIX.sub("", name.casefold()))


def lookalikes(names: Iterable[str], known: Collection[str]) -> list[str]:
    """ "'BRK.B' for 'BRK-B'", of each name that is not known but nearly is."""
    stems = {_stem(name): name for name in known}
    strangers = (name for name in names if name not in known) if stems else ()
    return [f"'{n}' for '{stems[_stem(n)]}'" for n in strangers if _stem(n) in stems]
