"""A page of sections, as one file that needs no other."""

import base64
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from markupsafe import Markup

from riskengine.files import published

NOTHING = Markup()
CHART = Markup('<figure class="chart">')
_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Section:
    key: str
    title: str
    blocks: Sequence[Markup]
    short_title: str = ""  # for the list of contents


def paragraph(text: str, style: str = "") -> Markup:
    return Markup('<p class="{}">{}</p>').format(style, text)


def heading(text: str) -> Markup:
    return Markup('<h3 class="part">{}</h3>').format(text)


def side_by_side(*blocks: Markup) -> Markup:
    """Where the page is wide enough."""
    return Markup('<div class="pair">{}</div>').format(NOTHING.join(blocks)) * any(blocks)


def tabs(panels: Mapping[str, Markup]) -> Markup:
    """A screen shows one at a time, and paper all."""
    panel = Markup('<div data-tab="{}">{}</div>')
    shown = [panel.format(name, block) for name, block in panels.items() if block]
    return Markup('<div class="tabs">{}</div>').format(NOTHING.join(shown)) * bool(shown)


def facts(pairs: Iterable[tuple[str, str]], title: str = "") -> Markup:
    pair = Markup("<div><dt>{}</dt><dd>{}</dd></div>")
    listed = Markup("<dl>{}</dl>").format(NOTHING.join(pair.format(*one) for one in pairs))
    return Markup("<figure><h3>{}</h3>{}</figure>").format(title, listed) if title else listed


def data(content: Any) -> Markup:
    """For a script to read. No text in it can end the element."""
    text = json.dumps(content, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return Markup('<script type="application/json">{}</script>').format(
        Markup(text.replace("<", "\\u003c"))
    )


def _scripts(has_charts: bool) -> list[str]:
    """BokehJS is read from the installed package, which takes a second to import."""
    paths = [_HERE / "tables.js"]
    if has_charts:
        spec = find_spec("bokeh")
        assert spec and spec.origin
        library = Path(spec.origin).parent / "server/static/js"
        paths += [library / "bokeh.min.js", library / "bokeh-api.min.js", _HERE / "charts.js"]
    return [path.read_text(encoding="utf-8") for path in paths]


def _permit(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def write_page(path: Path, title: str, subtitle: str, sections: Sequence[Section]) -> Path:
    """A section with no blocks is left out. The browser runs our scripts, and no others."""
    body, links = [], []
    for one in (section for section in sections if any(section.blocks)):
        top = Markup("<h2>{}</h2>").format(one.title) * bool(one.title)
        content = Markup("\n").join([top, *one.blocks])
        body.append(Markup('<section id="{}">{}</section>').format(one.key, content))
        if one.title:
            links.append(
                Markup('<a href="#{}">{}</a>').format(one.key, one.short_title or one.title)
            )
    scripts = _scripts(any(CHART in section for section in body))
    page = Markup((_HERE / "frame.html").read_text(encoding="utf-8")).format(
        title=title,
        subtitle=subtitle,
        permits=Markup(" ".join(map(_permit, scripts))),
        style=Markup((_HERE / "page.css").read_text(encoding="utf-8")),
        links=NOTHING.join(links),
        body=Markup("\n").join(body),
        scripts=Markup("".join(f"<script>{script}</script>\n" for script in scripts)),
    )
    with published(path) as draft:
        draft.write_text(page, encoding="utf-8")
    return path
