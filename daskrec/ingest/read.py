"""`read_log`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from daskrec.errors import LogError, SettingError
from daskrec.ingest.cleaning import Cleaner
from daskrec.ingest.conditions import as_setting, parse_where
from daskrec.ingest.copies import refuse_copies
from daskrec.ingest.event_kinds import checked_purchase, checked_weights, refuse_unnamed_events
from daskrec.ingest.format_inference import settle
from daskrec.ingest.inputs import Column
from daskrec.ingest.log import Log
from daskrec.ingest.options import Options
from daskrec.ingest.partitioning import plan_partitions
from daskrec.ingest.sources import open_source


def read_log(
    source: Any,
    user: Column,
    item: Column,
    value: Column | None = None,
    rating: Column | None = None,
    time: Column | None = None,
    *,
    where: Mapping[Column, Any] | None = None,
    event: Column | None = None,
    purchase: Any = None,
    event_weights: Mapping[str, float] | None = None,
    order: Column | None = None,
    since: Any = None,
    until: Any = None,
    min_user_interactions: int | None = None,
    min_item_interactions: int | None = None,
    exclude_items: Any = None,
    exact_ids: bool = False,
    storage_options: dict[str, Any] | None = None,
    **options: Any,
) -> Log:
    """Open a log of purchases or ratings. Its files and columns are checked now, and its rows read when needed.

    source: a Parquet, text or Excel file, a folder, glob, list or URL, or a pandas or Dask DataFrame.
    user, item, value, rating, time: columns, by name or 0-based position. `value` is an amount that adds up and
    `rating` an opinion; with neither, each row counts 1.
    where: keep the rows with certain values in other columns, as in {"status": ["paid"], "channel": {"not": "test"}}.
    event, purchase: the column of kinds of event, and the kind or kinds that are purchases. Models learn from the other
    rows, but those are not seen, not sold and no truth.
    event_weights: what one event of a kind is worth beside a purchase, as in {"view": 0.1}.
    order: the column that tells which rows were bought together. Guests' orders count for that too.
    since, until, min_user_interactions, min_item_interactions, exclude_items, exact_ids: as in `Log.filter`.
    storage_options: passed to fsspec, such as credentials. They are not part of `Log.settings`.
    options: separator, header, skip_rows, quoted, encoding, missing, sheet, decimal, dayfirst and time_format. Each is
    found from the data; where that would take a guess, an error names the one to set. Two files that hold the same rows
    are an error too, unless allow_copies=True.
    """
    if value is not None and rating is not None:
        raise SettingError("Give value= for amounts or rating= for opinions, not both.")
    if user is None or item is None:
        raise SettingError("Name the columns that hold the user and the item, with user= and item=.")
    chosen = Options.check(**options)
    given = {"user": user, "item": item, "value": value, "rating": rating, "time": time, "event": event, "order": order}
    conditions = parse_where(where)
    kinds = checked_purchase(event, purchase, rating)
    weights = checked_weights(event_weights, kinds)
    columns = {role: column for role, column in given.items() if column is not None}
    wanted = columns | {f"where {condition.column}": condition.column for condition in conditions}
    opened = open_source(source, chosen, list(wanted.values()), storage_options)
    located = opened.locate(wanted)
    if not located:
        raise LogError(f"{opened.name}: the log is empty: it has columns but no rows.")
    first, fields = located[0]
    if fields[0] == fields[1]:
        raise SettingError(f"user and item are both the column {first.columns[fields[0]]!r}. Name two columns.")
    cleaner = Cleaner(tuple(columns), chosen.decimal, chosen.dayfirst, chosen.time_format, tuple(chosen.missing or ()))
    if event is None and rating is None:
        refuse_unnamed_events(first, fields)
    cleaner = settle(replace(cleaner, conditions=conditions, purchase=kinds), located)
    cleaner.try_out(first, fields)
    if not chosen.allow_copies:
        refuse_copies(located, cleaner)
    settled = replace(chosen, decimal=cleaner.decimal, dayfirst=cleaner.dayfirst, time_format=cleaner.time_format)
    settings: dict[str, Any] = {
        role: column if isinstance(column, str) else int(column) for role, column in columns.items()
    }
    more = {"where": as_setting(conditions), "purchase": list(kinds), "event_weights": weights}
    settings |= {name: setting for name, setting in more.items() if setting}
    return Log(plan_partitions(located), cleaner, opened.files, settings | settled.given()).filter(
        since=since,
        until=until,
        min_user_interactions=min_user_interactions,
        min_item_interactions=min_item_interactions,
        exclude_items=exclude_items,
        exact_ids=exact_ids,
    )
