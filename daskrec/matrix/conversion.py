"""To and from the matrices of SciPy and of the `sparse` package."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from daskrec import engine
from daskrec.engine.graphs import lazy_tasks
from daskrec.errors import LogError, SettingError
from daskrec.ids.types import labels
from daskrec.ids.vocabulary import factorize
from daskrec.kernels.csr import Csr, offsets
from daskrec.kernels.events import NO_TIMES
from daskrec.kernels.matrix_block import MatrixBlock
from daskrec.matrix.assembly import assemble
from daskrec.matrix.blocked_matrix import BlockedMatrix
from daskrec.matrix.coded import Coded
from daskrec.matrix.facts import Facts
from daskrec.storage.blocks import BlockRef

if TYPE_CHECKING:
    import dask.array as da
    import scipy.sparse

PART = 1_000_000
Band = tuple[tuple[int, int], list[tuple[Any, int]]]  # a range of rows, and its chunks with their first columns


def to_scipy(block: Csr, n_columns: int) -> "scipy.sparse.csr_array":
    import scipy.sparse

    indptr = block.indptr.astype(np.int32) if block.nnz < 2**31 else block.indptr
    return scipy.sparse.csr_array((block.values, block.indices, indptr), (block.n_rows, n_columns), copy=True)


def to_dask_array(matrix: BlockedMatrix) -> "da.Array":
    import dask.array as da

    n_items = matrix.shape[1]
    meta = _chunk(MatrixBlock(Csr.empty(0)), 0)
    tasks = lazy_tasks("to-sparse", (engine.Call(_chunk, block, n_items) for block in matrix.by_user.blocks))
    sizes = np.diff(matrix.by_user.divisions).tolist()
    chunks = [da.from_delayed(task, (size, n_items), meta=meta) for task, size in zip(tasks, sizes, strict=True)]
    return da.concatenate(chunks)


def _chunk(matrix_block: MatrixBlock, n_items: int) -> Any:
    import sparse

    block = matrix_block.pairs
    places = np.stack([block.entry_rows(), block.indices]).astype(np.int64)
    return sparse.COO(places, block.values.copy(), (block.n_rows, n_items), has_duplicates=False, sorted=True)


def from_sparse(matrix: Any, users: Any, items: Any, ratings: bool, blocks: int | None) -> BlockedMatrix:
    lazy = hasattr(matrix, "to_delayed") and hasattr(matrix, "chunks")
    _require_sparse(_empty_chunk(matrix) if lazy else matrix)
    if np.isnan(matrix.shape).any():
        raise SettingError("The sizes of the array's chunks are unknown. Call its compute_chunk_sizes() first.")
    user_ids = _ids(users, matrix.shape[0], "users")
    item_ids = BlockRef.of(_ids(items, matrix.shape[1], "items"))
    tasks = []
    for (start, stop), chunks in _dask_chunks(matrix) if lazy else _slices(matrix):
        some = BlockRef.of(pa.concat_arrays([user_ids[start:stop]]))
        tasks.append(engine.task("encode", Coded.of_ids, some, item_ids, spill="shuffle"))
        tasks += [engine.task("encode", _encode, *chunk, some, item_ids, ratings, spill="shuffle") for chunk in chunks]
    return assemble(tasks, Facts("rating" if ratings else "amount"), blocks)


def _empty_chunk(array: "da.Array") -> Any:
    from dask.array.utils import meta_from_array

    return meta_from_array(array)


def _require_sparse(matrix: Any) -> None:
    import scipy.sparse

    if not (scipy.sparse.issparse(matrix) or hasattr(matrix, "to_scipy_sparse")) or matrix.ndim != 2:
        raise SettingError(f"Expected a sparse users × items matrix, not a {type(matrix).__name__}.")


def _as_scipy(matrix: Any) -> Any:
    return matrix.to_scipy_sparse() if hasattr(matrix, "to_scipy_sparse") else matrix


def _dask_chunks(array: "da.Array") -> Iterator[Band]:
    rows, columns = (offsets(np.array(sizes)).tolist() for sizes in array.chunks)
    for ends, band in zip(pairwise(rows), array.to_delayed(), strict=True):
        yield ends, list(zip(band, columns, strict=False))


def _slices(matrix: Any) -> Iterator[Band]:
    """A matrix in memory as one band. Its entries keep their order, which decides between repeated ratings."""
    entries = _as_scipy(matrix).tocoo()
    parts = []
    for start in range(0, entries.nnz, PART):
        some = slice(start, start + PART)
        coordinates = tuple(codes[some] for codes in entries.coords)
        parts.append((BlockRef.of(type(entries)((entries.data[some], coordinates), entries.shape)), 0))
    yield (0, entries.shape[0]), parts


def _encode(chunk: Any, first_column: int, users: pa.Array, items: pa.Array, ratings: bool) -> Coded:
    entries = _as_scipy(chunk).tocoo()
    with np.errstate(over="ignore"):
        values = entries.data.astype(np.float32)
    if not np.isfinite(values).all():
        raise LogError("The matrix holds a value that is not a finite number. Remove those entries first.")
    rows, columns = entries.coords
    codes, used = factorize(pa.array(columns.astype(np.int64) + first_column))
    return replace(Coded.of(users.take(rows), items.take(used), codes, values, NO_TIMES, ratings), read=len(values))


def _ids(given: Any, size: int, name: str) -> pa.Array:
    ids = labels(np.arange(size) if given is None else given)
    if len(ids) != size:
        raise SettingError(f"The matrix has {size:,} {name}, but {len(ids):,} ids were given for them.")
    if ids.null_count or len(ids.unique()) < size:
        raise SettingError(f"The ids of the {name} must all be present and different.")
    return ids
