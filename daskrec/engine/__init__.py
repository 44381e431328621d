"""Dask graphs and the training loops. Nothing here knows any maths.

These modules import Dask inside their functions, so that a loaded model can answer queries without it.
"""

from daskrec.engine.calls import Call
from daskrec.engine.graphs import dealt, frame, piece, place_of, routed, ship, span, task
from daskrec.engine.progress import stage
from daskrec.engine.remote import outlive_cluster, recompute_after_cluster
from daskrec.engine.resources import Resources, resources
from daskrec.engine.running import compute, persist, stream, submit, tree_reduce

__all__ = [
    "Call",
    "Resources",
    "compute",
    "dealt",
    "frame",
    "outlive_cluster",
    "persist",
    "piece",
    "place_of",
    "recompute_after_cluster",
    "resources",
    "routed",
    "ship",
    "span",
    "stage",
    "stream",
    "submit",
    "task",
    "tree_reduce",
]
