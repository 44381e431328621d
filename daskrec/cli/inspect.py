"""daskrec inspect"""

import shlex
from collections.abc import Iterator
from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from daskrec.cli.options import AsJson, Cluster, Columns, LogPath, given, with_groups
from daskrec.cli.output import command_line, print_json, print_table, printable, say

if TYPE_CHECKING:
    from daskrec.matrix.inspection import Inspection

_ROLES = ("user", "item", "value", "rating", "time")
_SWITCHES = {
    "header": ("--no-header", "--header"),
    "dayfirst": ("--monthfirst", "--dayfirst"),
    "quoted": ("--no-quotes", "--quotes"),
}


@with_groups
def inspect(
    log: LogPath,
    columns: Columns,
    cluster: Cluster,
    factors: Annotated[int, Option(metavar="K", min=1, help="The rank for the estimate of memory.")] = 64,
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
        say(f"\nNext: {_command('train', log, given(columns) | {'out': 'model'})}")


def _list_columns(paths: list[str], options: dict[str, Any], as_json: bool) -> None:
    from daskrec.io import preview
    from daskrec.io.options import Options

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
    command = _command("inspect", paths, roles | options)
    if as_json:
        return print_json(asdict(found) | {"suggested": suggested, "command": command})
    if found.files > 1:
        say(f"{found.files:,} files. The columns of the first:\n")
    print_table(
        ["position", "column", "looks like", "samples"],
        [[c.position, c.name or "(no header)", c.kind, " | ".join(map(_cut, c.samples))] for c in found.columns],
    )
    complete = "user" in suggested and "item" in suggested
    say("\nIf these are the right columns, run:" if complete else "\nName the columns of users and items, and run:")
    say(f"  {command}")


def _cut(text: str) -> str:
    return text if len(text) <= 24 else f"{text[:21]}..."


def _command(name: str, paths: list[str], options: dict[str, Any]) -> str:
    words = [name, *paths]
    for option, value in options.items():
        if option in _SWITCHES:
            words.append(_SWITCHES[option][value])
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
    yield "Users", f"{found.users:,}"
    yield "Items", f"{found.items:,}"
    yield "Pairs", f"{found.pairs:,} ({100 * found.pairs / found.users / found.items:.3g}% of users x items)"
    if found.first_time and found.last_time:
        order = {True: " (day first)", False: " (month first)", None: ""}[found.settings.get("dayfirst")]
        yield "Time span", f"{found.first_time} to {found.last_time}{order}".replace("T", " ")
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
        yield (
            f"The user {row['user']!r} has {row['items']:,} items and may stand for many people. "
            f"--missing={shlex.quote(str(row['user']))} drops those rows."
        )


def _number(value: float) -> str:
    return f"{value:,.10g}"
