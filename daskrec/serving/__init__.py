"""Lists over HTTP. This package needs the extra `serve`. docs/serving.md describes it."""

from daskrec.serving.app import Application, create_app

__all__ = ["Application", "create_app"]
