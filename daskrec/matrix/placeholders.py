"""Ids that are no customer or no product: guests, values that were not set, postage and fees."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daskrec import engine
from daskrec.ids.types import alike, as_text
from daskrec.ingest import Log, Rows
from daskrec.kernels.jit import Array
from daskrec.matrix.interactions import Interactions

MOST_USERS, MOST_ITEMS = 5, 20  # that are named

_NOTHING = r"[(<\[]?(null|none|nan|na|#?n/a|-+|\?+|-1|unknown|undefined|unassigned|not[ _-]?(set|provided))[)>\]]?"
_NOBODY = (
    rf"{_NOTHING}|(guest|anonymous|walk[ _-]?in|cash)([ _-]?(customer|user|sale))?"
    r"|(guest|anonymous|none|no[._-]?(reply|email))@.*|0{8}(-0{4}){3}-0{12}"
)
_RESERVED_NUMBER = r"0+|-?9{3,}"  # which may as well be somebody's number
_CHARGE = (
    r"post|postage|p&p|(shipping|delivery|handling|service|bank)[ _-]?(charges?|costs?)|shipping|delivery|freight"
    r"|carriage|porto|versand(kosten)?|discount|coupon|rabatt|tip|tax|vat|rounding|adjustment|surcharge"
    r"|gift[ _-]?wrap(ping)?|(.*[ _-]|amazon|bank|service|shipping|delivery|handling)?fees?"
)

OUTSIZE = 10  # times the rows of the average other user
RESERVED_SHARE = 0.01  # of all rows
LEADER_SHARE = 0.5  # of all rows
LEAD = 3  # times the items of the next user
NUMBERED_SHARE = 0.98  # of a catalogue's ids are long numbers, for one that is not to stand out


def placeholder_users(log: Log, matrix: Interactions, rows_used: int) -> list[dict[str, Any]]:
    """Users who probably stand for many people, the largest first.

    A word such as "guest" tells that by itself. A number such as 0 must also hold an outsize share of the rows,
    and any other id most of them.
    """
    ids = matrix.user_ids.canonical
    counts = matrix.user_counts
    words = _matching(ids, _NOBODY)
    least_shares = dict.fromkeys(words.tolist(), 0.0)
    if len(counts) > 1:
        leader = int(counts.argmax())
        if counts[leader] >= LEAD * np.delete(counts, leader).max():
            least_shares.setdefault(leader, LEADER_SHARE)
        for code in _matching(ids, _RESERVED_NUMBER).tolist():
            if np.count_nonzero(counts > counts[code]) <= len(counts) // 100 + len(words):
                least_shares[code] = RESERVED_SHARE
    if not least_shares:
        return []

    suspects = ids.take(list(least_shares))
    tasks = log.tasks(partial(_rows_of, suspects), name="inspect-users")
    row_counts = np.sum(list(engine.stream(tasks)), axis=0)
    usual = (rows_used - row_counts.sum()) / max(len(counts) - len(suspects), 1)
    found = [
        {"user": matrix.user_ids.take([code])[0].as_py(), "items": int(counts[code]), "rows": int(rows)}
        for (code, least_share), rows in zip(least_shares.items(), row_counts, strict=True)
        if not least_share or (usual and rows >= max(least_share * rows_used, OUTSIZE * usual))
    ]
    return sorted(found, key=lambda user: -user["rows"])[:MOST_USERS]


def placeholder_items(items: pa.Table, matrix: Interactions) -> list[dict[str, Any]]:
    """Items that are probably no products, the commonest first. `items` has each one's id as "key", and its "rows".

    A shop that books charges as items, and numbers its products, gives its other charges codes without a number too.
    """
    ids = items["key"].combine_chunks()
    charges = _matching(ids, _CHARGE) if matrix.facts.kind == "amount" else np.empty(0, np.intp)
    found = np.union1d(_matching(ids, _NOTHING), charges)
    if len(charges) and len(_matching(ids, r".*\d{3}.*")) >= NUMBERED_SHARE * len(ids):
        found = np.union1d(found, _matching(ids, r"\D+\d?"))
    named = items.take(found).sort_by([("rows", "descending"), ("key", "ascending")])[:MOST_ITEMS]
    own_ids = matrix.item_ids.ids.take(matrix.item_ids.codes(named["key"].combine_chunks()))
    return [
        {"item": item, "rows": rows} for item, rows in zip(own_ids.to_pylist(), named["rows"].to_pylist(), strict=True)
    ]


def _matching(ids: pa.Array, pattern: str) -> Array:
    """The positions of the ids that match a pattern whole, in any case."""
    matches = pc.match_substring_regex(as_text(ids), f"^({pattern})$", ignore_case=True)
    return np.flatnonzero(matches.to_numpy(zero_copy_only=False))


def _rows_of(users: pa.Array, rows: Rows) -> Array:
    """How many of a partition's rows each of these users has."""
    places = pc.index_in(*alike(rows.users, users)).drop_null().to_numpy()
    return np.bincount(places, minlength=len(users))
