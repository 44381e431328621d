"""The command line: it parses arguments and prints. Commands import the rest when they run, so that help is quick."""

import atexit
import gc
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from daskrec._version import __version__
from daskrec.errors import DaskrecError, GateError

# Each is a function of the same name, in the module given.
COMMANDS = {
    "demo": "demo",
    "inspect": "inspect",
    "train": "train",
    "recommend": "recommend",
    "similar": "pages",
    "together": "pages",
    "audience": "pages",
    "segments": "pages",
    "explain": "queries",
    "export": "queries",
    "serve": "serve",
    "update": "update",
    "add": "add",
    "split": "split",
    "evaluate": "evaluate",
    "compare": "compare",
    "backtest": "compare",
    "tune": "tune",
}


def _print_version(asked: bool) -> None:
    if asked:
        print(f"daskrec {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Recommendations from purchase and rating logs, on a laptop or a Dask cluster.

    Try `daskrec demo`. For your own log, start with `daskrec inspect FILE`, which suggests the next command.
    """


def application(only: str | None = None) -> typer.Typer:
    """All the commands, or one. To reach one through the group, Typer imports pydantic, which doubles --help's time."""
    settings = {"help_option_names": ["-h", "--help"], "max_content_width": 120}
    app = typer.Typer(
        callback=None if only else _options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings=settings,
    )
    for name in [only] if only else COMMANDS:
        app.command(name, context_settings=settings)(getattr(import_module(f"daskrec.cli.{COMMANDS[name]}"), name))
    return app


def main() -> None:
    from daskrec.cli.output import printable

    # Garbage collection would be a fifth of the time of our imports, and a third of a second as Python exits.
    usual = gc.get_threshold()
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    try:
        if sys.argv[1:] and (name := sys.argv[1]) in COMMANDS:
            application(name)(sys.argv[2:], prog_name=f"daskrec {name}")
        else:
            application()(prog_name="daskrec")
    except DaskrecError as error:
        print(f"Error: {printable(error, lines=True)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, GateError) else 1)
    except SystemExit as leaving:
        if leaving.code == 130:
            _interrupted()
        raise
    finally:
        gc.set_threshold(*usual)


def _interrupted() -> None:
    """Python would wait for running tasks, which cannot be cancelled. Clean up and leave without them."""
    print("Interrupted.", file=sys.stderr, flush=True)
    atexit._run_exitfuncs()
    os._exit(130)
