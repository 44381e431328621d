"""Write docs/reference.md from the docstrings and the commands' help. A test fails when the page is out of date."""

import inspect
import re
import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import typer.main

import daskrec
from daskrec import cli, errors, extending
from daskrec.io.results import Results
from daskrec.models.factors import FactorModel
from daskrec.models.queries import ListOptions
from daskrec.registry import MODELS
from daskrec.serving import create_app

# These classes also serve other layers of the package, so only the members named here are for users.
PUBLIC_MEMBERS = {
    "Backtest": "best rows table verdict to_dict to_html save",
    "Evaluation": "to_dict notes",
    "ExternalLists": "",
    "Interactions": "from_sparse open save shape nnz users items plot_long_tail to_scipy to_dask_array "
    "with_event_weights item_totals",
    "Log": "kind has_time npartitions filter frame counts",
    "Results": "to_dask write",
}
# What only the author of a model needs. docs/own-model.md describes these.
MODEL_HOOKS = "check_kind", "predicts_ratings"
# A group of options is titled by its class's name, unless that would mean nothing to a user.
GROUP_TITLES = {"contest": "comparing", "columns": "reading a log"}

INTRODUCTION = """\
# Reference

This page lists every public name and command. If you are new to daskrec, start with [a weekly e-mail](weekly-email.md).
`python workflows/make_reference.py` writes the page from the docstrings and `--help`.

[Functions](#functions) · [Models](#models) · [Classes](#classes) · [Extending](#extending) ·
[Errors](#errors) · [Configuration](#configuration) · [Commands](#commands) · [Shared options](#shared-options)"""

CONFIGURATION = """\
## Configuration

Set these with `dask.config.set`, in Dask's YAML files, or as variables such as `DASK_DASKREC__PATIENCE=600`.

| Key | Default | Meaning |
| --- | --- | --- |
| `daskrec.memory-limit` | the machine's memory | The memory that a job without a cluster may use, such as `"4GB"`. |
| `daskrec.patience` | 120 | Seconds to wait for a cluster that has no workers, or a paused one. |
| `daskrec.progress` | true | Whether notebooks show progress bars. |
| `temporary-directory` | the system's | The folder for blocks that do not fit in memory. |"""

COMMANDS = """\
## Commands

`daskrec --version` prints the version, and `daskrec COMMAND --help` a command's options. Results go to stdout, and
progress to stderr. The exit status is 1 for an error in the input, 2 for one in the options, and 130 after Ctrl-C."""


def prose(text: str | None) -> Iterator[str]:
    """A docstring's paragraphs. Lines that start with `name:` become a list."""
    for paragraph in inspect.cleandoc(text or "").split("\n\n"):
        first, *entries = re.split(r"(?:^|(?<=\. ))(?=[a-z_][a-z_0-9]*(?:, [a-z_0-9]+)*: )", paragraph, flags=re.M)
        if first.strip():
            yield " ".join(first.split())
        if entries:
            pairs = (" ".join(entry.split()).split(": ", 1) for entry in entries)
            yield "\n".join(f"- `{names.replace(', ', '`, `')}`: {meaning}" for names, meaning in pairs)


def call(name: str, function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = inspect.Signature([one.replace(annotation=one.empty) for one in parameters if one.name != "self"])
    return f"{name}{bare}"


def entry(name: str, thing: Any, signature: bool = True) -> Iterator[str]:
    yield f"### {name}"
    if signature:
        yield "```text\n" + textwrap.fill(call(name, thing), 100, subsequent_indent="    ") + "\n```"
    yield from prose(thing.__doc__)


def members(kind: type, beyond: tuple[type, ...] = ()) -> Iterator[str]:
    """The methods and properties of a class, apart from those that it inherits from `beyond`."""
    found: dict[str, Any] = {}
    for owner in reversed(kind.__mro__[:-1]):
        if owner.__module__.startswith("daskrec") and not any(issubclass(other, owner) for other in beyond):
            found |= vars(owner)
    public = PUBLIC_MEMBERS[kind.__name__].split() if kind.__name__ in PUBLIC_MEMBERS else list(found)
    lines = []
    for name in public:
        member = found[name]
        method = inspect.isfunction(member) or isinstance(member, classmethod)
        described = method or isinstance(member, property | cached_property)
        if name.startswith("_") or name in MODEL_HOOKS or not described:
            continue
        if beyond and hasattr(daskrec.Model, name) and not getattr(kind, name).__doc__:
            continue  # an override that adds nothing to what "Every model" says
        text = "\n".join(prose(inspect.getdoc(getattr(kind, name)))).replace("\n", "\n  ")
        lines.append(f"- `{call(name, getattr(kind, name)) if method else name}`" + (text and f": {text}"))
    if lines:
        yield "\n".join(lines)


def library() -> Iterator[str]:
    public = {name: getattr(daskrec, name) for name in sorted(daskrec.__all__)}
    yield "## Functions"
    for name, thing in public.items():
        if not isinstance(thing, type):
            yield from entry(name, thing)
    yield from entry("serving.create_app", create_app)

    yield "## Models"
    yield "### Every model"
    yield "Settings are keywords, and are checked when they are set."
    yield from members(daskrec.Model)
    yield "The methods that make lists also take these `options`:"
    yield from prose(ListOptions.__doc__)
    yield "### Factor models"
    yield ", ".join(f"`{kind.__name__}`" for kind in MODELS.values() if issubclass(kind, FactorModel)) + " also have:"
    yield from members(FactorModel, (daskrec.Model,))
    for name, kind in sorted(MODELS.items()):
        yield from entry(kind.__name__, kind)
        parents = [other for other in MODELS.values() if issubclass(kind, other) and other is not kind]
        yield f"On the command line: `--model {name}`." + "".join(f" See also `{p.__name__}`." for p in parents)
        yield from members(kind, (FactorModel, *parents))

    yield "## Classes"
    classes = {name: c for name, c in public.items() if isinstance(c, type) and not issubclass(c, daskrec.Model)}
    for name, kind in classes.items():
        yield from entry(name, kind, signature=False)
        yield from members(kind)
    yield "### Results"
    yield "`lists` and `vectors` return a table that is computed block by block as it is written."
    yield from members(Results)

    yield "## Extending"
    names = ", ".join(f"`{name}`" for name in extending.__all__)
    yield f"`daskrec.extending` has what you need to [add a model of your own](own-model.md): {names}."

    yield "## Errors"
    yield "The subclasses of `daskrec.DaskrecError` are in `daskrec.errors`."
    kinds = [kind for kind in vars(errors).values() if isinstance(kind, type) and issubclass(kind, errors.DaskrecError)]
    kinds.remove(errors.FileGoneError)  # users meet it as a StoreError
    yield table(["Error", "Meaning"], [[f"`{kind.__name__}`", kind.__doc__] for kind in kinds])


def table(header: list[str], rows: list[list[Any]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(" ".join(c.split()).replace("|", "\\|") for c in line) + " |" for line in lines)


def options(parameters: list[Any]) -> str:
    rows = []
    for one in parameters:
        words = ", ".join([*one.opts, *one.secondary_opts]) if one.param_type_name == "option" else ""
        meaning = re.sub(r"\[default: (.*)\]", r"Default: \1.", one.help or "")
        if one.required:
            meaning += " Required."
        elif one.default is not None and one.default is not False:
            meaning += f" Default: {'on' if one.default is True else one.default}."
        rows.append([f"`{f'{words} {one.metavar or str()}'.strip()}`", meaning])
    return table(["Option", "Meaning"], rows)


def commands() -> Iterator[str]:
    built = typer.main.get_command(cli.application()).commands  # type: ignore[attr-defined]
    groups = {}
    for name, module in cli.COMMANDS.items():
        function = inspect.unwrap(getattr(import_module(f"daskrec.cli.{module}"), name))
        groups[name] = [kind for kind in function.__annotations__.values() if is_dataclass(kind)]
    uses = Counter(group for some in groups.values() for group in some)
    shared: dict[str, list[Any]] = {}

    yield COMMANDS
    for name, command in built.items():
        own, links = {one.name: one for one in command.params}, []
        for group in groups[name]:
            if uses[group] > 1:
                words = " ".join(re.findall("[A-Z][a-z]*", group.__name__)).lower()
                title = GROUP_TITLES.get(words, words)
                shared[title] = [own.pop(field.name) for field in fields(group)]
                links.append(f"[{title}](#options-{title.replace(' ', '-')})")
        yield f"### daskrec {name}"
        yield from prose(re.sub(r"Example: (.*)", r"Example: `\1`", command.help))
        yield options(list(own.values()))
        if links:
            yield f"It also takes the options under {', '.join(links)}."
    yield "## Shared options"
    for title, parameters in shared.items():
        yield f"### Options: {title}"
        yield options(parameters)


def reference() -> str:
    return "\n\n".join([INTRODUCTION, *library(), CONFIGURATION, *commands()]) + "\n"


if __name__ == "__main__":
    (Path(__file__).parent.parent / "docs" / "reference.md").write_text(reference(), "utf-8", newline="\n")
