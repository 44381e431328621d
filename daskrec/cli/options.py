"""Options that several commands share. Each group is a dataclass, which `with_groups` spreads into a command."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from daskrec.errors import LogError, SettingError

if TYPE_CHECKING:
    from daskrec.ingest import Log

LogPath = Annotated[
    list[str], Argument(metavar="LOG...", help="Parquet, text, JSON Lines or Excel files, a folder, a glob or a URL.")
]
ModelPath = Annotated[str, Argument(metavar="MODEL", help="A folder written by `daskrec train`.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]
TableOptions = Annotated[
    list[str] | None,
    Option(
        "--table-option", metavar="NAME=VALUE", help="How to read side tables and id lists, such as encoding=cp932."
    ),
]
TableEncoding = Annotated[
    str | None, Option("--encoding", metavar="NAME", help="The encoding of side tables and id lists, such as cp1252.")
]
ExactIds = Annotated[
    bool, Option("--exact-ids", help="Ids that differ only by zeros or rounding, like 0101 and 101, are different.")
]
Length = Annotated[int, Option("-n", metavar="N", help="Items in each list.")]


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show each field of a command's dataclass parameters as an option of its own."""
    parameters: list[inspect.Parameter] = []
    groups = {}
    for parameter in inspect.signature(command).parameters.values():
        if isinstance(group := parameter.annotation, type) and is_dataclass(group):
            groups[parameter.name] = group
            parameters += inspect.signature(group).parameters.values()
        else:
            parameters.append(parameter)

    @wraps(command)
    def spread(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        command(**given)

    flat = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
    spread.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return spread


def given(group: Any) -> dict[str, Any]:
    """The options of a group that were set."""
    unset = {"exact_ids": False}
    return {name: value for name, value in vars(group).items() if value is not unset.get(name)}


def column(name: str) -> str | int:
    """On the command line, digits are a position."""
    return int(name) if name.isascii() and name.isdigit() else name


def assignments(texts: list[str] | None, option: str) -> dict[str, Any]:
    """NAME=VALUE pairs, with numbers, true, false and none read as such."""
    import json

    found = {}
    for text in texts or []:
        name, equals, value = text.partition("=")
        if not equals:
            raise SettingError(f"{option} takes NAME=VALUE, not {text!r}.")
        with suppress(ValueError):
            value = json.loads(value.lower().replace("none", "null"))
        found[name.strip().replace("-", "_")] = value
    return found


def conditions(texts: list[str]) -> dict[str, Any]:
    """`where` from COLUMN=A,B and COLUMN!=A,B. A value with a comma in it stands in double quotes."""
    import csv

    where: dict[str, Any] = {}
    for text in texts:
        if not (found := re.fullmatch(r"([^=]+?)\s*(!=|==?)([^\r\n]*)", text)) or found[1][-1] in "<>":
            raise SettingError(
                f"--where takes COLUMN=VALUE or COLUMN!=VALUE, with commas between values, not {text!r}."
            )
        name = found[1]
        negated = found[2] == "!="
        if name in where and isinstance(where[name], dict) != negated:
            raise SettingError(f"--where has both = and != for {name!r}. Name only the values to keep.")
        entry = where.setdefault(name, {"not": []} if negated else [])
        (entry["not"] if negated else entry).extend(next(csv.reader([found[3]], skipinitialspace=True)) or [""])
    return where


def event_weights(text: str) -> dict[str, float]:
    try:
        return {kind: float(weight) for kind, weight in (part.split("=") for part in split_ids(text))}
    except ValueError:
        raise SettingError(f"--event-weights takes KIND=WEIGHT, as in view=0.1,cart=0.5, not {text!r}.") from None


def with_encoding(table_options: list[str] | None, encoding: str | None) -> list[str]:
    """--encoding applies to side tables and id lists too, unless --table-option names another."""
    return [*([f"encoding={encoding}"] if encoding else []), *(table_options or [])]


def id_column(path: str, named: str | None, in_log: Any, **options: Any) -> str | int:
    """A side table's ids are in the column named, else in the one named as in the log, else in the first."""
    from daskrec.ingest.id_lists import table_id_column

    return table_id_column(path, in_log, **options) if named is None else column(named)


@contextmanager
def reading_tables() -> Iterator[None]:
    """A reading error names an option of the log, such as --sheet. Side tables and id lists take it in another way."""
    try:
        yield
    except LogError as error:
        if "--table-option" in str(error) or not re.search(r"\(--(?!encoding|exact-ids)", str(error)):
            raise
        raise LogError(f"{error} For this file, give reading options as --table-option NAME=VALUE.") from None


def id_list(text: str | None, **options: Any) -> Any:
    """Ids given as a file, or as `A,B,C` where no such file exists and the text does not look like a path."""
    import os

    from daskrec.ingest import read_ids
    from daskrec.ingest.id_lists import has_table_suffix

    if text is None:
        return None
    is_file = "://" in text or has_table_suffix(text) or os.path.exists(text)  # noqa: PTH110 (Path fails on long text)
    return read_ids(text, **options) if is_file else split_ids(text)


@contextmanager
def showing_matches() -> Iterator[None]:
    """Print on stderr how many ids of each list, table or batch the log has."""
    import logging

    logger = logging.getLogger("daskrec.matching")
    handlers = logger.handlers
    level = logger.level
    propagate = logger.propagate
    logger.handlers = [logging.StreamHandler()]
    logger.propagate = False
    logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        logger.handlers = handlers
        logger.propagate = propagate
        logger.setLevel(level)


def split_ids(text: str) -> list[str]:
    return [part for part in text.split(",") if part.strip()]


@dataclass
class ColumnOptions:
    user: Annotated[str | None, Option(metavar="COLUMN", help="Customer ids: a name, or a position from 0.")] = None
    item: Annotated[str | None, Option(metavar="COLUMN", help="Product ids.")] = None
    value: Annotated[str | None, Option(metavar="COLUMN", help="Amounts, which add up. By default a row counts 1.")] = (
        None
    )
    rating: Annotated[str | None, Option(metavar="COLUMN", help="Ratings, of which the latest counts.")] = None
    time: Annotated[str | None, Option(metavar="COLUMN", help="Dates or times.")] = None
    where: Annotated[
        list[str] | None, Option(metavar="COLUMN=A,B", help="Keep rows with these values. Or COLUMN!=A,B.")
    ] = None
    event: Annotated[str | None, Option(metavar="COLUMN", help="Kinds of event, such as view and purchase.")] = None
    purchase: Annotated[str | None, Option(metavar="KINDS", help="The events that are purchases: A or A,B.")] = None
    event_weights: Annotated[
        str | None, Option(metavar="KIND=W,...", help="Beside a purchase, such as view=0.1,cart=0.5.")
    ] = None
    order: Annotated[str | None, Option(metavar="COLUMN", help="Order ids: which rows were bought together.")] = None
    join: Annotated[str | None, Option(metavar="ORDERS", help="A table with a row for each order of these lines.")] = (
        None
    )
    on: Annotated[str | None, Option(metavar="COLUMN", help="The order id in both, or IN_LINES=IN_ORDERS.")] = None
    since: Annotated[str | None, Option(metavar="DATE", help="Keep rows from this date on.")] = None
    until: Annotated[str | None, Option(metavar="DATE", help="Keep rows up to and including this date.")] = None
    min_user_interactions: Annotated[int | None, Option(metavar="N", help="Drop users with fewer rows.")] = None
    min_item_interactions: Annotated[int | None, Option(metavar="N", help="Drop items with fewer rows.")] = None
    exclude_items: Annotated[str | None, Option(metavar="IDS", help="Items to drop: A,B,C or a file.")] = None
    separator: Annotated[str | None, Option(metavar="TEXT", help="The field separator, if it is ambiguous.")] = None
    header: Annotated[bool | None, Option(help="Whether a text file has a header, if that is ambiguous.")] = None
    skip_rows: Annotated[int | None, Option(metavar="N", help="Lines above the header.")] = None
    quoted: Annotated[bool | None, Option("--quotes/--no-quotes", help='Whether " encloses fields.')] = None
    missing: Annotated[list[str] | None, Option(metavar="TEXT", help="Counts as an empty cell, like NULL.")] = None
    encoding: Annotated[str | None, Option(metavar="NAME", help="The text encoding, such as cp1252 or cp932.")] = None
    decimal: Annotated[str | None, Option(metavar="MARK", help="The decimal mark, . or ,")] = None
    dayfirst: Annotated[bool | None, Option("--dayfirst/--monthfirst", help="How to read 01/02/2024.")] = None
    time_format: Annotated[
        str | None, Option(metavar="FORMAT", help="A format such as %d.%m.%Y, or a unit such as days.")
    ] = None
    sheet: Annotated[str | None, Option(metavar="NAME", help="The sheet of an Excel file.")] = None
    allow_copies: Annotated[
        bool | None, Option("--allow-copies", help="Count files that hold the same rows, each in full.")
    ] = None
    exact_ids: ExactIds = False

    def inputs(self, paths: list[str]) -> list[str]:
        """The files that `read` may open, which no output must replace."""
        return [*paths, *filter(None, [self.exclude_items, self.join])]

    def read(self, paths: list[str], saved: dict[str, Any] | None = None) -> "Log":
        """Open the log. `saved` has a model's reading settings, which apply wherever no option is given."""
        from daskrec.ingest import read_log

        options = given(self)
        for role in options.keys() & {"user", "item", "value", "rating", "time", "event", "order"}:
            options[role] = column(options[role])
        if self.on is not None and "=" in self.on:
            options["on"] = self.on.split("=", 1)
        if self.where:
            options["where"] = conditions(self.where)
        if self.purchase is not None:
            options["purchase"] = split_ids(self.purchase)
        if self.event_weights is not None:
            options["event_weights"] = event_weights(self.event_weights)
        if "exclude_items" in options:
            options["exclude_items"] = id_list(
                self.exclude_items, prefer=[self.item] if self.item else [], encoding=self.encoding
            )
        replaced = {"value", "rating"} if options.keys() & {"value", "rating"} else set()
        options = {name: value for name, value in (saved or {}).items() if name not in replaced} | options
        if options.get("user") is None or options.get("item") is None:
            raise SettingError(f"Name the columns with --user and --item. `daskrec inspect {paths[0]}` lists them.")
        return read_log(paths[0] if len(paths) == 1 else paths, **options)


@dataclass
class Cluster:
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Join this Dask scheduler.")] = None
    workers: Annotated[int | None, Option(metavar="N", help="Worker processes.  [default: 1, in this process]")] = None
    threads: Annotated[int | None, Option(metavar="N", help="Threads for each worker.  [default: all cores]")] = None
    memory_limit: Annotated[str | None, Option(metavar="SIZE", help="Memory for each worker, such as 4GB.")] = None
    scratch: Annotated[str | None, Option(metavar="DIR", help="A folder for data that does not fit in memory.")] = None
    dashboard: Annotated[bool, Option(help="Serve the dashboard on this machine.")] = True
    dashboard_port: Annotated[
        int, Option(metavar="PORT", min=0, max=65535, help="The dashboard's port. If it is taken, a free one is used.")
    ] = 8787
    performance_report: Annotated[str | None, Option(metavar="FILE", help="Save Dask's report, as HTML.")] = None
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print no progress.")] = False

    @contextmanager
    def running(self, plan: dict[str, float] | None = None) -> Iterator[None]:
        """The cluster, with its dashboard link and the job's progress on stderr. `plan` comes from `cli.plans`."""
        import logging
        import sys

        import daskrec
        from daskrec.cli.output import note
        from daskrec.cli.progress import showing_progress
        from daskrec.reporting import watching
        from daskrec.reporting.performance import performance_report, report_place

        report = None if self.performance_report is None else report_place(self.performance_report)
        logging.getLogger("daskrec.compiling").disabled = self.quiet
        with ExitStack() as stack:
            client = stack.enter_context(
                daskrec.cluster(
                    self.scheduler,
                    workers=self.workers,
                    threads=self.threads,
                    memory_limit=self.memory_limit,
                    scratch=self.scratch,
                    dashboard_port=self.dashboard_port if self.dashboard else None,
                )
            )
            for name in "distributed", "distributed.client":  # what goes wrong there reaches us as an error
                logging.getLogger(name).setLevel(logging.CRITICAL)
            watching.describe(client, " ".join(["daskrec", *sys.argv[1:2]]), plan or {})
            if report is not None:
                stack.enter_context(performance_report(report))
            if not self.quiet:
                if self.dashboard:
                    note(f"Dashboard: {client.dashboard_link}")
                stack.enter_context(showing_progress(plan or {}))
                stack.enter_context(showing_matches())
            yield
