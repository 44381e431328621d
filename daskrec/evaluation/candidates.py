"""Given candidates: the items that each user's relevant ones are ranked against."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from daskrec.errors import LogError, SettingError
from daskrec.ids.types import as_text, flat
from daskrec.ingest import Log, Rows, read_log
from daskrec.ingest.arguments import pairs_of
from daskrec.ingest.id_lists import read_pairs, wide_columns
from daskrec.ingest.options import Options
from daskrec.ingest.sources import Source, open_source
from daskrec.ingest.tables import pair_columns, read_columns
from daskrec.ingest.text.dialect import UNIT
from daskrec.ingest.text.input import TextInput
from daskrec.matrix import Interactions
from daskrec.matrix.pivoting import aligned

_PAIR = r'^\s*"?\((?P<user>[^,()]+),(?P<item>[^,()]+)\)"?(?P<others>.*)$'
_CANDIDATES = (
    "a table of candidates needs two columns, user then item, or columns named as in the log; this has {}. "
    "Lines of (user,item) followed by more items are read too."
)
_WHOLE_LINES = Options(separator=UNIT, header=False, quoted=False)


def candidate_matrix(candidates: Any, trained: Interactions, exact_ids: bool = False) -> Interactions:
    """Candidates as a matrix with the model's ids."""
    if isinstance(candidates, str | os.PathLike):
        try:
            return _aligned(_read(candidates, trained), trained, exact_ids)
        except LogError as error:
            if "(--" not in str(error).replace("(--exact-ids)", ""):
                raise
            raise LogError(
                f"{error} Candidates take no such option, so save them as UTF-8, and a table with the header user,item."
            ) from None
    if isinstance(candidates, Mapping) or wide_columns(getattr(candidates, "columns", ())):
        candidates = _log(*pairs_of(candidates, trained.item_ids, "candidates"))
    elif not isinstance(candidates, Log):
        if not {"user", "item"} <= set(getattr(candidates, "columns", ())):
            raise SettingError(
                "candidates must be a file, a Log, a DataFrame with the columns user and item, or a dict of lists."
            )
        candidates = read_log(candidates, "user", "item")
    if candidates.kind == "amount":
        candidates = candidates.map(_without_amounts, columns={"value": None})
    return _aligned(candidates, trained, exact_ids)


def _aligned(log: Log, trained: Interactions, exact_ids: bool) -> Interactions:
    return aligned(log, trained, None if exact_ids else "the candidates")


def _without_amounts(rows: Rows) -> Rows:
    """A candidate with the amount 0 is a candidate all the same."""
    return replace(rows, values=None)


def _log(users: pa.Array, items: pa.Array) -> Log:
    import pandas as pd

    if not len(users):
        raise SettingError("There are no candidates: every list is empty.")
    return read_log(pa.table({"user": users, "item": items}).to_pandas(types_mapper=pd.ArrowDtype), "user", "item")


def _read(path: Any, trained: Interactions) -> Log:
    """Lines of `(user,item)` and more items, as published with neural collaborative filtering; or a table of pairs."""
    lines = open_source(path, _WHOLE_LINES)
    start = flat(lines.first.sample(0)) if isinstance(lines.first, TextInput) else None
    if start is None or not pc.any(pc.match_substring_regex(start, _PAIR)).as_py():
        if wide_columns(open_source(path, Options()).first.columns):
            return _log(*map(flat, read_pairs(path, trained.facts.settings, trained.item_ids).columns))
        return read_log(path, *pair_columns(path, trained.facts.settings, _CANDIDATES))
    users, items = zip(*(_negatives(replace(lines, inputs=[one])) for one in lines.inputs), strict=True)
    return _log(pa.concat_arrays(users), pa.concat_arrays(items))


def _negatives(file: Source) -> tuple[pa.Array, pa.Array]:
    """Lines above the first pair are titles."""
    lines = as_text(flat(read_columns(file, {"line": 0}, ["line"])["line"])).drop_null()
    lines = lines.filter(pc.invert(pc.match_substring_regex(lines, "^[,;`]+$")))  # empty rows, and code fences
    lines = lines[max(pc.index(pc.match_substring_regex(lines, _PAIR), True).as_py(), 0) :]
    parts = pc.extract_regex(lines, _PAIR)
    if parts.null_count:
        odd = lines.filter(parts.is_null())[0].as_py()
        raise LogError(f"{file.first.name}: the line {odd!r:.60} does not start with (user,item), as others do.")
    # Where tabs separate the items, an id may hold spaces.
    tabbed = pc.any(pc.match_substring_regex(parts.field("others"), r"\t.*\t")).as_py()
    others = pc.split_pattern_regex(parts.field("others"), r"\t" if tabbed else r'[\s,;"]+')
    return parts.field("user").take(pc.list_parent_indices(others)), pc.utf8_trim(others.flatten(), ' "\0')
