"""daskrec tune"""

import shlex
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from daskrec.cli.options import (
    AsJson,
    Cluster,
    ColumnOptions,
    Length,
    LogPath,
    assignments,
    given,
    with_encoding,
    with_groups,
)
from daskrec.cli.output import print_json, say
from daskrec.cli.split import Split
from daskrec.cli.train import NAMES, FeatureOptions, Hyperparameters, Weighting

if TYPE_CHECKING:
    from daskrec.selection.tune import Tuning


@with_groups
def tune(
    log: LogPath,
    columns: ColumnOptions,
    how: Split,
    hyperparameters: Hyperparameters,
    weighting: Weighting,
    features: FeatureOptions,
    cluster: Cluster,
    model: Annotated[
        str | None,
        Option(
            metavar="NAME", help=f"{NAMES.removeprefix('auto, ')}.  [default: implicit-als, or explicit-als on ratings]"
        ),
    ] = None,
    seconds: Annotated[float | None, Option(metavar="N", help="The time limit.  [default: 60]")] = None,
    trials: Annotated[
        int | None, Option(metavar="N", help="The most trials. Without --seconds, there is then no time limit.")
    ] = None,
    space: Annotated[
        list[str] | None, Option(metavar="NAME=VALUES", help="Search a range LOW..HIGH, or the choices A,B,C.")
    ] = None,
    validation: Annotated[str | None, Option(metavar="LOG", help="Score trials on this log, not on a split.")] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="The metric to optimise.  [default: rmse on ratings, else ndcg]")
    ] = None,
    n: Length = 10,
    include_seen: Annotated[bool, Option("--include-seen", help="Tune for lists with repeats.")] = False,
    out: Annotated[str | None, Option(metavar="MODEL", help="Fit the best on the whole log, and save it.")] = None,
    as_json: AsJson = False,
) -> None:
    """Search a model's settings within a time limit. Settings that are given stay as they are.

    Example: daskrec tune sales/ --user customer --item sku --value quantity --time date --seconds 120 --out model
    """
    import daskrec
    from daskrec.registry import model_type
    from daskrec.storage.outputs import StorePath
    from daskrec.storage.store import check_destination

    settings = hyperparameters.settings()
    learner = model_type(model or ("explicit-als" if columns.rating else "implicit-als"))(**settings)
    kept = dict.fromkeys([*settings, *(f"pivot_{name}" for name in given(weighting) if name != "blocks")])
    ranges = kept | {name: _values(name, text) for name, text in assignments(space, "--space").items()}
    if out:
        check_destination(
            StorePath(out), "model", [*columns.inputs(log), *features.paths(), *filter(None, [validation])]
        )
    features.table_options = with_encoding(features.table_options, columns.encoding)
    with cluster.running():
        rows = columns.read(log)
        found = daskrec.tune(
            learner,
            daskrec.pivot(rows, **given(weighting)) if given(weighting) else rows,
            seconds=60 if seconds is None and trials is None else seconds,
            trials=trials,
            space=ranges,
            validation=validation,
            metric=metric and metric.lower(),
            n=n,
            exclude_seen=not include_seen,
            seed=settings.get("seed", 0),
            refit=bool(out),
            liked_from=settings.get("liked_from"),
            exact_ids=columns.exact_ids,
            **given(how),
            **features.read(rows.settings),
        )
        if out:
            found.model.save(out)
    if as_json:
        return print_json(found.to_dict() | {"path": out})
    say(str(found))
    say(f"\nOptions for daskrec train: {_as_options(found, given(weighting))}")
    if out:
        say(f"Saved {learner.name} to {out}")


def _values(name: str, text: Any) -> Any:
    """A range as a pair, and choices as a list."""
    if not isinstance(text, str):
        return [text]
    values = [assignments([f"{name}={part.strip()}"], "--space")[name] for part in text.replace("..", ",").split(",")]
    return tuple(values) if ".." in text else values


def _as_options(found: "Tuning", weighting: dict[str, Any]) -> str:
    """The options with which `daskrec train` trains the best model."""
    from daskrec.selection.models import changed_settings

    words = ["--model", found.model.name]
    for name, value in changed_settings(found.model).items():
        plain = name in Hyperparameters.__annotations__ and value is not None and not isinstance(value, bool)
        words += [f"--{name.replace('_', '-')}", str(value)] if plain else ["--set", f"{name}={value}"]
    for name, value in (weighting | found.weighting).items():
        if value not in (None, "amount"):
            words += f"--{name.replace('_', '-')}", str(value)
    return shlex.join(words)
