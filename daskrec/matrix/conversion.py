"""To and from the matrices of SciPy and of the `sparse` package."""

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import scipy.sparse

from daskrec import engine
from daskrec.errors import LogError, SettingError
from daskrec.io.ids import labels
from daskrec.kernels.csr import Csr
from daskrec.kernels.ledger import NO_TIMES
from daskrec.kernels.stripe import Stripe
from daskrec.matrix.coded import Coded
from daskrec.matrix.interactions import Facts, Interactions
from daskrec.matrix.pivoting import assemble
from daskrec.matrix.vocabulary import factorize

if TYPE_CHECKING:
    import dask.array as da

PART = 1_000_000


def to_scipy(block: Csr, n_columns: int) -> scipy.sparse.csr_array:
    indptr = block.indptr.astype(np.int32) if block.nnz < 2**31 else block.indptr
    return scipy.sparse.csr_array((block.values, block.indices, indptr), (block.n_rows, n_columns), copy=True)


def to_dask_array(matrix: Interactions) -> "da.Array":
    import dask.array as da

    n_items = matrix.shape[1]
    meta = _chunk(Stripe(Csr.empty(0)), 0)
    chunks = [
        da.from_delayed(engine.task("to-sparse", _chunk, block, n_items), (stop - start, n_items), meta=meta)
        for block, (start, stop) in zip(matrix.by_user.blocks, matrix.by_user.ranges(), strict=True)
    ]
    return da.concatenate(chunks)


def _chunk(stripe: Stripe, n_items: int) -> Any:
    import sparse

    block = stripe.pairs
    places = np.stack([block.entry_rows(), block.indices]).astype(np.int64)
    return sparse.COO(places, block.values.copy(), (block.n_rows, n_items), has_duplicates=False, sorted=True)


def from_sparse(matrix: Any, users: Any, items: Any, ratings: bool, blocks: int | None) -> Interactions:
    matrix = matrix.to_scipy_sparse() if hasattr(matrix, "to_scipy_sparse") else matrix
    if not scipy.sparse.issparse(matrix) or matrix.ndim != 2:
        raise SettingError(f"Expected a sparse users × items matrix, not a {type(matrix).__name__}.")
    ids = _ids(users, matrix.shape[0], "users"), _ids(items, matrix.shape[1], "items")
    entries = matrix.tocoo()
    with np.errstate(over="ignore"):
        values = entries.data.astype(np.float32)
    if not np.isfinite(values).all():
        raise LogError("The matrix holds a value that is not a finite number. Remove those entries first.")
    rows, columns = (codes.astype(np.int32, copy=False) for codes in entries.coords)
    tasks = [engine.task("encode", Coded.of_ids, *map(engine.hold, ids), store=True)]
    shared = engine.hold(ids)
    for start, stop in pairwise([*range(0, len(values), PART), len(values)]):
        part = engine.hold((rows[start:stop], columns[start:stop], values[start:stop]))
        tasks.append(engine.task("encode", _encode, shared, part, ratings, store=True))
    return assemble(tasks, Facts("rating" if ratings else "amount", read=len(values)), blocks)


def _encode(ids: tuple[pa.Array, ...], part: tuple[Any, ...], ratings: bool) -> Coded:
    codes, used = zip(*(factorize(pa.array(some.astype(np.int64))) for some in part[:2]), strict=True)
    used_ids = tuple(side.take(places) for side, places in zip(ids, used, strict=True))
    return Coded.of(used_ids, codes, part[2], NO_TIMES, ratings)


def _ids(given: Any, size: int, name: str) -> pa.Array:
    ids = labels(np.arange(size) if given is None else given)
    if len(ids) != size:
        raise SettingError(f"The matrix has {size:,} {name}, but {len(ids):,} ids were given for them.")
    if ids.null_count or len(ids.unique()) < size:
        raise SettingError(f"The ids of the {name} must all be present and different.")
    return ids
