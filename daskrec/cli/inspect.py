"""daskrec inspect"""

import shlex
from collections.abc import Iterator
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from daskrec.cli.options import AsJson, Cluster, ColumnOptions, LogPath, given, with_groups
from daskrec.cli.output import command_line, print_json, print_table, printable, say

if TYPE_CHECKING:
    from daskrec.matrix.inspection import Inspection

_ROLES = ("user", "item", "value", "rating", "time", "event", "order")
_SWITCHES = {
    "header": ("--no-header", "--header"),
    "dayfirst": ("--monthfirst", "--dayfirst"),
    "quoted": ("--no-quotes", "--quotes"),
}


@with_groups
def inspect(
    log: LogPath,
    columns: ColumnOptions,
    cluster: Cluster,
    factors: Annotated[int, Option(metavar="K", min=1, help="The number of factors to estimate memory for.")] = 64,
    as_json: AsJson = False,
) -> None:
    """Show what a log holds, and what is dropped from it.

    Without --user and --item, list its columns and suggest which to name.
    """
    if columns.user is None or columns.item is None:
        return _list_columns(log, given(columns), as_json)
    import daskrec

    rows = columns.read(log)
    with cluster.running():
        found = daskrec.inspect(rows, factors)
    if as_json:
        return print_json(found.to_dict())
    for label, text in _figures(found):
        say(f"{label:<14}{text}")
    for warning in _warnings(found):
        say(f"\n{warning}")
    if found.pairs:
        options = given(columns) | {"out": "model"}
        if _ratings_are_equal(found):
            del options["rating"]
        say(f"\nNext: {_command('train', log, options)}")


def _list_columns(paths: list[str], options: dict[str, Any], as_json: bool) -> None:
    from daskrec.ingest import preview
    from daskrec.ingest.options import Options
    from daskrec.ingest.text.decoding import undecodable

    found = preview(paths, **{field.name: options.get(field.name) for field in fields(Options)})
    named = {role: options[role] for role in _ROLES if role in options}
    taken = {*named, *(("value", "rating") if named.keys() & {"value", "rating"} else ())}
    suggested = {role: name for role, name in found.suggested.items() if role not in taken} | named
    # A name that is awkward to type, or would be taken for a position or an option, is given by its position.
    awkward = {
        c.name: c.position
        for c in found.columns
        if c.name and (c.name.isdigit() or c.name[0] == "-" or printable(c.name) != c.name)
    }
    roles = {"user": "COLUMN", "item": "COLUMN"} | {
        role: named.get(role, awkward.get(str(suggested[role]), suggested[role]))
        for role in _ROLES
        if role in suggested
    }
    # Bytes that do not decode matter in a column that is to be read, and in a header that may hide one.
    undecoded = [
        c.undecoded
        for c in found.columns
        if c.undecoded and (c.undecoded == c.name or any(name in (c.name, c.position) for name in suggested.values()))
    ]
    roles |= _other_options(suggested)
    sources = [_nearby(name) for name in found.lines] or paths
    command = _command("inspect", sources, roles | options | ({"encoding": "ENCODING"} if undecoded else {}))
    if as_json:
        return print_json(asdict(found) | {"suggested": suggested, "command": command})
    if found.files > 1:
        say(f"{found.files:,} files. The columns of the first:\n")
    print_table(
        ["position", "column", "looks like", "samples"],
        [[c.position, c.name or "(no header)", c.kind, " | ".join(map(_cut, c.samples))] for c in found.columns],
    )
    if undecoded:
        say(f"\n{undecodable(undecoded[0], options.get('encoding', 'utf-8'))}. To check it against the samples, run:")
        say(f"  {_command('inspect', paths, options | {'encoding': 'ENCODING'})}")
    for note in _notes(suggested):
        say(f"\n{note}")
    complete = "user" in suggested and "item" in suggested
    say("\nIf these are the right columns, run:" if complete else "\nName the columns of users and items, and run:")
    say(f"  {command}")


def _other_options(suggested: dict[str, Any]) -> dict[str, Any]:
    """The suggestions that are no single column, as the command line spells them."""
    options: dict[str, Any] = {}
    if "purchase" in suggested:
        options["purchase"] = ",".join(suggested["purchase"]) or "KIND"
    if "where" in suggested:
        options["where"] = [f"{name}!={','.join(values['not'])}" for name, values in suggested["where"].items()]
    if "join" in suggested:
        on = suggested["on"]
        options |= {"join": _nearby(suggested["join"]), "on": on if isinstance(on, str) else "=".join(on)}
    return options


def _nearby(path: str) -> str:
    """A path without the working folder in front of it."""
    return path.removeprefix(f"{Path.cwd().as_posix()}/")


def _notes(suggested: dict[str, Any]) -> Iterator[str]:
    if "join" in suggested:
        yield f"These are lines of orders, whose customers --join reads from {printable(_nearby(suggested['join']))}."
    if "purchase" in suggested:
        yield (
            f"{suggested.get('event', 'A column')!r} holds kinds of event. --purchase names those that are purchases, "
            "and the others show interest."
        )
    for name in suggested.get("where", ()):
        yield f"{name!r} shows rows that are no sales, which --where leaves out. Later rows may have other such values."


def _cut(text: str) -> str:
    return text if len(text) <= 24 else f"{text[:21]}..."


def _command(name: str, paths: list[str], options: dict[str, Any]) -> str:
    words = [name, *paths]
    for option, value in options.items():
        if option in _SWITCHES:
            words.append(_SWITCHES[option][value])
        elif isinstance(value, bool):
            words += [f"--{option.replace('_', '-')}"] if value else []
        else:
            for one in value if isinstance(value, list) else [value]:
                words += [f"--{option.replace('_', '-')}", "tab" if one == "\t" else str(one)]
    return command_line(*words)


def _figures(found: "Inspection") -> Iterator[tuple[str, str]]:
    yield "Rows read", f"{found.rows_read:,}" + (f" in {found.files:,} files" if found.files > 1 else "")
    yield "Rows used", f"{found.rows_used:,}"
    yield "Rows dropped", f"{found.rows_dropped:,}"
    for reason, count in found.dropped.items():
        yield "", f"{count:,} {reason} ({count / found.rows_read:.1%})"
    if not found.rows_used:
        return
    amounts = found.kind == "amount"
    for number, (kind, event) in enumerate(found.events.items()):
        yield (
            "" if number else "Other events",
            f"{event['rows']:,} {printable(kind)}, each worth {event['weight']:g} of a purchase",
        )
    if found.orders is not None:
        yield "Orders", f"{found.orders['all']:,}, of which {found.orders['guests']:,} are guests'"
    yield "Users", f"{found.users:,}"
    yield "Items", f"{found.items:,}"
    yield "Pairs", f"{found.pairs:,} ({100 * found.pairs / found.users / found.items:.3g}% of users x items)"
    if found.first_time and found.last_time:
        order = {True: " (day first)", False: " (month first)", None: ""}[found.settings.get("dayfirst")]
        yield "Time span", f"{found.first_time} to {found.last_time}{order}".replace("T", " ")
        yield "Now", f"{found.last_time.replace('T', ' ')}, from which list rules and half-lives count back"
    yield (
        "Repeats",
        f"{found.repeats:,} rows of a pair seen before; " + ("they add up" if amounts else "the latest counts"),
    )
    if amounts and found.values:
        yield "Returns", f"{found.returns:,} rows; {found.cancelled_pairs:,} pairs add up to 0 or less and are left out"
    if found.values:
        summary = ", ".join(f"{name} {_number(value)}" for name, value in found.values.items())
        yield "Amounts" if amounts else "Ratings", summary
        outliers = found.outliers
        yield (
            "Outliers",
            f"{outliers['rows']:,} rows from {_number(outliers['threshold'])} in size" if outliers else "none",
        )
        for row in outliers["largest"] if outliers else ():
            yield "", f"{_number(row['value'])} (user {printable(row['user'])}, item {printable(row['item'])})"
    if found.memory:
        yield "Memory", f"about {found.memory['total'] / 1e9:,.1f} GB to train {found.memory['factors']} factors"


def _warnings(found: "Inspection") -> Iterator[str]:
    yield from found.stray_notes
    if _ratings_are_equal(found):
        yield (
            "All ratings are equal, so no model can learn from them. Without --rating, each row counts as one purchase."
        )
    if dominant := found.dominant_items:
        largest = ", ".join(f"{printable(row['item'])} ({row['amount_share']:.0%})" for row in dominant["largest"])
        count = "One item holds" if dominant["items"] == 1 else f"{dominant['items']:,} items hold"
        yield (
            f"{count} {dominant['amount_share']:.0%} of the amount in {dominant['row_share']:.1%} of the rows: "
            f"{largest}.\n"
            "--exclude-items leaves items out, and --scale binary or --signal occasions ignores amounts in training."
        )
    for side, lookalikes in found.lookalikes.items():
        examples = ", ".join(" and ".join(map(repr, ids)) for ids in lookalikes["examples"])
        yield (
            f"{lookalikes['ids']:,} {side} have an id that differs from another only by case, commas or leading "
            f"zeros, and count as different {side}:\n{examples}."
        )
    for row in found.placeholder_users:
        user = str(row["user"])
        also = f", and any other row in which a column that is read holds {user}" if user.lstrip("-").isdigit() else ""
        yield (
            f"The user {row['user']!r} has {_rows(row['rows'])} ({row['rows'] / found.rows_used:.1%}), and may be a "
            f"placeholder for many people.\n--missing={shlex.quote(user)} drops those rows{also}."
        )
    if items := found.placeholder_items:
        listed = ", ".join(f"{printable(row['item'])} ({_rows(row['rows'])})" for row in items)
        ids = [str(item) for item in (*found.settings.get("exclude_items", []), *(row["item"] for row in items))]
        # The option cuts its text at commas.
        in_line = len(ids) <= 40 and not any("," in item for item in ids)
        option = f"--exclude-items={shlex.quote(','.join(ids))}" if in_line else "--exclude-items, with a file of ids,"
        yield f"These items may be charges or placeholders rather than products: {listed}.\n{option} drops them."


def _ratings_are_equal(found: "Inspection") -> bool:
    return found.kind == "rating" and found.values is not None and found.values["lowest"] == found.values["highest"]


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def _number(value: float) -> str:
    return f"{value:,.10g}"
