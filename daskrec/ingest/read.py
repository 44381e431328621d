"""`read_log`."""

from dataclasses import replace
from typing import Any

from daskrec.errors import LogError, SettingError
from daskrec.ingest.cleaning import Cleaner
from daskrec.ingest.copies import refuse_copies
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
    given = {"user": user, "item": item, "value": value, "rating": rating, "time": time}
    columns = {role: column for role, column in given.items() if column is not None}
    opened = open_source(source, chosen, list(columns.values()), storage_options)
    located = opened.locate(columns)
    if not located:
        raise LogError(f"{opened.name}: the log is empty: it has columns but no rows.")
    first, fields = located[0]
    if fields[0] == fields[1]:
        raise SettingError(f"user and item are both the column {first.columns[fields[0]]!r}. Name two columns.")
    cleaner = Cleaner(tuple(columns), chosen.decimal, chosen.dayfirst, chosen.time_format, tuple(chosen.missing or ()))
    cleaner = settle(cleaner, located)
    cleaner.try_out(first, fields)
    if not chosen.allow_copies:
        refuse_copies(located, cleaner)
    settled = replace(chosen, decimal=cleaner.decimal, dayfirst=cleaner.dayfirst, time_format=cleaner.time_format)
    settings = {role: column if isinstance(column, str) else int(column) for role, column in columns.items()}
    return Log(plan_partitions(located), cleaner, opened.files, settings | settled.given()).filter(
        since=since,
        until=until,
        min_user_interactions=min_user_interactions,
        min_item_interactions=min_item_interactions,
        exclude_items=exclude_items,
        exact_ids=exact_ids,
    )
