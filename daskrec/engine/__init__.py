"""Dask graphs and loops. Nothing here knows any maths."""

from daskrec.engine.graphs import Inline, frame, opened, piece, task
from daskrec.engine.held import Held, hold
from daskrec.engine.progress import stage
from daskrec.engine.resources import Resources, resources
from daskrec.engine.running import compute, keep, peek, ready, start, stream
from daskrec.engine.striped import Striped

__all__ = [
    "Held",
    "Inline",
    "Resources",
    "Striped",
    "compute",
    "frame",
    "hold",
    "keep",
    "opened",
    "peek",
    "piece",
    "ready",
    "resources",
    "stage",
    "start",
    "stream",
    "task",
]
