"""`read_log`, which opens a log's files, finds its columns and formats, and plans its partitions."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fsspec.core import strip_protocol

from daskrec.errors import LogError, SettingError
from daskrec.ingest.cleaning import JOIN_KEY, Cleaner
from daskrec.ingest.conditions import Condition, as_setting, parse_where, refuse_first_line_column
from daskrec.ingest.copies import refuse_copies
from daskrec.ingest.event_kinds import checked_purchase, checked_weights, refuse_unnamed_events
from daskrec.ingest.format_inference import settle
from daskrec.ingest.inputs import Column, loose
from daskrec.ingest.joining import Join, parse_on, side_of, without_side
from daskrec.ingest.log import Log
from daskrec.ingest.options import Options
from daskrec.ingest.partitioning import plan_partitions
from daskrec.ingest.sources import Located, Source, open_source
from daskrec.storage.urls import without_secrets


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
    join: Any = None,
    on: str | Sequence[str] | None = None,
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

    source: a Parquet, text, JSON Lines or Excel file; a folder, glob, list or URL; a Delta or Iceberg table; a pandas
    or Dask DataFrame; or anything with Arrow's stream interface. Tables and streams are read now.
    user, item, value, rating, time: columns, by name or 0-based position. `value` is an amount that adds up and
    `rating` an opinion; with neither, each row counts 1. A nested field is named as in items.item_id.
    where: keep the rows with certain values in other columns, as in {"status": ["paid"], "channel": {"not": "test"}}.
    event, purchase: the column of kinds of event, and the kind or kinds that are purchases. Models learn from the other
    rows, but those are not seen, not sold and no truth.
    event_weights: what one event of a kind is worth beside a purchase, as in {"view": 0.1}.
    order: the column that tells which rows were bought together. Guests' orders count for that too.
    join, on: a source with a row for each order, and the column that it shares with these lines, or their two names.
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
    cleaner = Cleaner(tuple(columns), chosen.decimal, chosen.dayfirst, chosen.time_format, tuple(chosen.missing or ()))
    cleaner = replace(cleaner, conditions=conditions, purchase=kinds)
    if join is None and on is None:
        log = _plain_log(source, columns, cleaner, chosen, storage_options)
    else:
        log = _joined_log(source, join, parse_on(join, on), columns, cleaner, chosen, storage_options, exact_ids)
    found = log.cleaner
    settled = replace(chosen, decimal=found.decimal, dayfirst=found.dayfirst, time_format=found.time_format)
    named = {role: column if isinstance(column, str) else int(column) for role, column in columns.items()}
    more = {"where": as_setting(conditions), "purchase": list(kinds), "event_weights": weights}
    settings = named | {name: setting for name, setting in more.items() if setting} | log.settings | settled.given()
    return replace(log, settings=settings).filter(
        since=since,
        until=until,
        min_user_interactions=min_user_interactions,
        min_item_interactions=min_item_interactions,
        exclude_items=exclude_items,
        exact_ids=exact_ids,
    )


class _Table(NamedTuple):
    """A source whose columns have been found, and how to read them."""

    located: Located
    cleaner: Cleaner

    @classmethod
    def of(cls, opened: Source, columns: dict[str, Column], cleaner: Cleaner, check_events: bool) -> "_Table":
        wanted = _with_conditions(columns, cleaner.conditions)
        plain = set(map(loose, opened.first.columns))
        if any(isinstance(column, str) and loose(column) not in plain for column in wanted.values()):
            opened = opened.with_nested_fields()
        located = opened.locate(wanted)
        if not located:
            raise LogError(f"{opened.name}: the log is empty: it has columns but no rows.")
        first, fields = located[0]
        if "user" in columns and "item" in columns:
            user, item = (fields[cleaner.roles.index(role)] for role in ("user", "item"))
            if user == item:
                raise SettingError(f"user and item are both the column {first.columns[user]!r}. Name two columns.")
        if check_events:
            refuse_unnamed_events([one for one, _ in located], fields)
        cleaner = settle(cleaner, located)
        cleaner.try_out(first, fields)
        for condition, position in zip(cleaner.conditions, fields[len(cleaner.roles) :], strict=True):
            refuse_first_line_column(first, position, condition)
        return cls(located, cleaner)


def _with_conditions(columns: dict[str, Column], conditions: Sequence[Condition]) -> dict[str, Column]:
    return columns | {f"where {condition.column}": condition.column for condition in conditions}


def _counts_every_row(cleaner: Cleaner) -> bool:
    return not {"event", "rating"} & set(cleaner.roles)


def _plain_log(source: Any, columns: dict[str, Column], cleaner: Cleaner, options: Options, storage: Any) -> Log:
    wanted = list(_with_conditions(columns, cleaner.conditions).values())
    opened = open_source(source, options, wanted, storage, keep=wanted)
    located, cleaner = _Table.of(opened, columns, cleaner, _counts_every_row(cleaner))
    if not options.allow_copies:
        refuse_copies(located, cleaner)
    return Log(plan_partitions(located), cleaner, opened.files, {})


def _joined_log(
    source: Any,
    join: Any,
    on: tuple[str, str],
    columns: dict[str, Column],
    cleaner: Cleaner,
    options: Options,
    storage: Any,
    exact_ids: bool,
) -> Log:
    wanted = _with_conditions(columns, cleaner.conditions)
    names = [without_side(column) for column in wanted.values()]
    pairs = zip((source, join), on, strict=True)
    sources = [open_source(side, options, [key], storage, keep=[key, *names]) for side, key in pairs]
    firsts = [opened.with_nested_fields().first for opened in sources]
    sides = {option: side_of(column, option, firsts, on) for option, column in wanted.items()}

    def table(side: int) -> _Table:
        own = {role: without_side(column) for role, column in columns.items() if sides[role] == side}
        conditions = (one for one in cleaner.conditions if sides[f"where {one.column}"] == side)
        plain = tuple(replace(one, column=without_side(one.column)) for one in conditions)
        how = replace(cleaner, roles=(JOIN_KEY, *own), conditions=plain)
        return _Table.of(sources[side], {JOIN_KEY: on[side], **own}, how, side == 0 and _counts_every_row(cleaner))

    tables = lines, orders = table(0), table(1)
    if not options.allow_copies:  # lines are told apart by their order and their first other column
        keyed = [(one, [fields[0], fields[min(1, len(lines.cleaner.roles) - 1)]]) for one, fields in lines.located]
        refuse_copies(keyed, Cleaner(("user", "item")))
    numbers, times = (tables[sides.get(role, 0)].cleaner for role in (cleaner.number, "time"))
    whole = replace(cleaner, decimal=numbers.decimal, dayfirst=times.dayfirst, time_format=times.time_format)
    partitions = plan_partitions(orders.located)
    plan = Join(lines.cleaner, orders.cleaner, partitions, sources[1].name, sources[1].files, exact_ids)
    settings: dict[str, Any] = {"on": on[0] if on[0] == on[1] else list(on)}
    if exact_ids:
        settings["exact_ids"] = True
    if sources[1].files and (paths := _paths(join)):
        settings["join"] = paths[0] if len(paths) == 1 else paths
    files = sources[0].files + sources[1].files
    return Log(plan_partitions(lines.located), whole, files, settings, steps_have_blocks=True, join=plan)


def _paths(source: Any) -> list[str]:
    """A source's paths as they can be saved: absolute, and without secrets. A folder stays one, since it may grow."""
    entries = source if isinstance(source, list | tuple) else [source]
    paths = [os.fspath(entry) for entry in entries if isinstance(entry, str | os.PathLike)]
    return [without_secrets(path) if "://" in path else strip_protocol(path) for path in paths]
