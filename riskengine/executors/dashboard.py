"""Our page on the Dask dashboard. This runs in the scheduler, and shows what coordinators post."""

from pathlib import Path
from typing import Any

import jinja2
from tornado.web import Application, RequestHandler

PAGE = METADATA_KEY = "riskengine"


class _Page(RequestHandler):
    def initialize(self, scheduler: Any, template: jinja2.Template) -> None:
        self._scheduler, self._template = scheduler, template

    def get(self) -> None:
        runs = self._scheduler.get_metadata([METADATA_KEY], default={})
        self.write(self._template.render(runs=list(runs.values())[::-1]))


def add_page(dask_scheduler: Any) -> None:
    if getattr(dask_scheduler, "has_riskengine_page", False):
        return
    source = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True).from_string(source)
    route = (f"/{PAGE}", _Page, {"scheduler": dask_scheduler, "template": template})
    dask_scheduler.http_application.add_application(Application([route]))
    dask_scheduler.has_riskengine_page = True
