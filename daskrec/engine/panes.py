"""Dask's own dashboard pages, loaded when someone first asks for one. Importing Bokeh takes half a second."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from tornado.web import Application


class Panes(Application):
    """Stands in a scheduler's or a worker's list of web applications, and puts Dask's after itself."""

    def __init__(self, server: Any, module: str) -> None:
        super().__init__()
        self.server, self.module, self.loaded = server, module, False
        self.when_loaded: list[Callable[[], None]] = []
        server.http_application.add_application(self)

    def find_handler(self, request: Any, **kwargs: Any) -> Any:
        if not self.loaded:
            self.loaded = True
            import_module(self.module).connect(self.server.http_application, self.server.http_server, self.server)
            for action in self.when_loaded:
                action()
        return super().find_handler(request, **kwargs)
