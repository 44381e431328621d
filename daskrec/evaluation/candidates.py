"""Given candidates: the items that each user's relevant ones are ranked against."""

import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec.errors import LogError, SettingError
from daskrec.io import Log, labels, preview, read_log
from daskrec.io.files import File, list_files
from daskrec.io.text.streams import compression_of, reading
from daskrec.matrix import Interactions
from daskrec.matrix.pivoting import aligned

_PAIR = r'^"?\((?P<user>[^,()]+),(?P<item>[^,()]+)\)"?(?P<others>.*)$'
_STARTS_WITH_PAIR = re.compile(rb'\s*"?\([^,()\n]+,[^,()\n]+\)')


def candidate_matrix(candidates: Any, trained: Interactions) -> Interactions:
    """Candidates as a matrix with the model's ids."""
    if isinstance(candidates, str | os.PathLike):
        candidates = _read(candidates, trained.facts.settings)
    elif isinstance(candidates, Mapping):
        lists = {user: labels(items).to_pylist() for user, items in candidates.items()}
        users = labels(list(lists)).take(np.repeat(np.arange(len(lists)), [len(items) for items in lists.values()]))
        candidates = _log(users, labels([item for items in lists.values() for item in items]))
    elif not isinstance(candidates, Log):
        if not {"user", "item"} <= set(getattr(candidates, "columns", ())):
            raise SettingError(
                "candidates must be a file, a Log, a DataFrame with the columns user and item, or a dict of lists."
            )
        candidates = read_log(candidates, "user", "item")
    return aligned(candidates, trained)


def _log(users: pa.Array, items: pa.Array) -> Log:
    import pandas as pd

    if not len(users):
        raise SettingError("There are no candidates: every list is empty.")
    return read_log(pa.table({"user": users, "item": items}).to_pandas(types_mapper=pd.ArrowDtype), "user", "item")


def _read(path: Any, settings: dict[str, Any]) -> Log:
    """Lines of `(user,item)` and more items, as published with neural collaborative filtering; or a table of pairs."""
    files = list_files(path)
    if _STARTS_WITH_PAIR.match(_content(files[0], 4096)):
        users, items = zip(*map(_negatives, files), strict=True)
        return _log(pa.concat_arrays(users), pa.concat_arrays(items))
    names = [(column.name or "").strip().casefold() for column in preview(path).columns]
    columns = []
    for side in "user", "item":
        usual = (name.strip().casefold() for name in (settings.get(side), side) if isinstance(name, str))
        columns.append(next((names.index(name) for name in usual if name in names), None))
    if None in columns and len(names) != 2:
        raise LogError(
            f"{path}: a table of candidates needs two columns, user then item, or columns named as in the log; "
            f"this has {len(names)}. Lines of (user,item) followed by more items are read too."
        )
    user, item = columns
    user = user if user is not None else 1 - item if item is not None else 0
    return read_log(path, user, 1 - user if item is None else item)


def _content(file: File, size: int | None = None) -> bytes:
    with file.open() as handle:
        compression = compression_of(handle.read(16))
    with reading(file, compression) as (read, _):
        content = read(size) if size else b"".join(iter(lambda: read(1 << 22), b""))
    return content.removeprefix(b"\xef\xbb\xbf")


def _negatives(file: File) -> tuple[pa.Array, pa.Array]:
    try:
        lines = pa.array([line.strip() for line in _content(file).decode().splitlines()], pa.large_string())
    except UnicodeDecodeError as error:
        raise LogError(f"{file.name}: this is not UTF-8 text. Save it as that.") from error
    parts, filled = pc.extract_regex(lines, _PAIR), pc.not_equal(lines, "")
    if (line := pc.index(pc.and_(parts.is_null(), filled), True).as_py()) >= 0:
        raise LogError(f"{file.name}: line {line + 1:,} does not start with (user,item), as the first line does.")
    parts = parts.filter(filled)
    others = pc.split_pattern_regex(parts.field("others"), r'[\s,;"]+')
    return parts.field("user").take(pc.list_parent_indices(others)), others.flatten()
