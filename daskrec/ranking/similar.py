"""Nearest neighbours by the cosine of factor vectors."""

from collections.abc import Iterable, Sequence

import numpy as np

from daskrec.kernels.csr import Csr
from daskrec.kernels.dense import unit_rows
from daskrec.kernels.jit import Array
from daskrec.kernels.top import Catalogue, new_heaps, read_heaps
from daskrec.storage.row_blocks import RowBlocks


def directions(table: RowBlocks[Array], rank: int) -> Iterable[Catalogue]:
    """Each block's rows at length 1, without those that are zero."""
    for block, (start, _) in zip(table, table.ranges(), strict=True):
        unit = unit_rows(block, rank)
        yield Catalogue.of(unit, rank, start, np.asarray(unit.any(axis=1)))


def nearest(catalogues: Sequence[Catalogue], vectors: Array, codes: Array, n: int) -> tuple[Array, Array]:
    """For each vector, the n most similar rows other than its own. A zero vector has none."""
    unit, heaps = unit_rows(vectors, vectors.shape[1]), new_heaps(len(vectors), n)
    itself = Csr.one_each(codes)
    for catalogue in catalogues:
        catalogue.offer(heaps, unit, None, itself)
    others, cosines = read_heaps(heaps)
    return others, cosines.clip(-1, 1)
