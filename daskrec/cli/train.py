"""daskrec train"""

from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from daskrec.cli import plans
from daskrec.cli.options import (
    AsJson,
    Cluster,
    ColumnOptions,
    LogPath,
    TableOptions,
    assignments,
    column,
    given,
    id_column,
    reading_tables,
    split_ids,
    with_encoding,
    with_groups,
)
from daskrec.cli.output import print_json, say
from daskrec.errors import SettingError

if TYPE_CHECKING:
    from daskrec.matrix.facts import Facts
    from daskrec.models.base import Model

# Written out, because importing the registry would slow --help down.
NAMES = (
    "auto, implicit-als, explicit-als, nmf, hybrid, fm, slim, ease, rp3beta, next-item, item-knn, user-knn, "
    "popular or buy-again"
)
IdColumn = Annotated[
    str | None,
    Option(
        metavar="COLUMN", help="That table's column of ids.  [default: the one named as in the log, else the first]"
    ),
]


@dataclass
class Hyperparameters:
    factors: Annotated[int | None, Option(metavar="K", help="The number of latent factors.")] = None
    iterations: Annotated[int | None, Option(metavar="N", help="The number of iterations of ALS or NMF.")] = None
    regularization: Annotated[float | None, Option(metavar="X", help="The L2 penalty, lambda.")] = None
    alpha: Annotated[float | None, Option(metavar="X", help="Confidence is 1 + alpha * scale(value).")] = None
    scale: Annotated[str | None, Option(metavar="NAME", help="How to read amounts: log, linear or binary.")] = None
    solver: Annotated[str | None, Option(metavar="NAME", help="ALS: cg or exact. NMF: hals or mu.")] = None
    tol: Annotated[float | None, Option(metavar="X", help="NMF stops at this relative change of the loss.")] = None
    patience: Annotated[int | None, Option(metavar="N", help="Iterations without progress before stopping.")] = None
    biases: Annotated[bool | None, Option(help="Explicit ALS learns user and item biases.")] = None
    nonnegative: Annotated[bool | None, Option("--nonnegative", help="Explicit ALS allows no negative factor.")] = None
    loss: Annotated[str | None, Option(metavar="NAME", help="Hybrid and FM: warp, bpr, logistic or squared.")] = None
    epochs: Annotated[int | None, Option(metavar="N", help="The number of epochs of hybrid or FM.")] = None
    neighbours: Annotated[int | None, Option(metavar="N", help="The neighbours to keep for each item or user.")] = None
    liked_from: Annotated[float | None, Option(metavar="X", help="The lowest rating that is a purchase.")] = None
    seed: Annotated[int | None, Option(metavar="N", help="The seed of the random start.")] = None
    set: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Any other setting of the model.")] = None

    def settings(self) -> dict[str, Any]:
        settings = given(self)
        return assignments(settings.pop("set", None), "--set") | settings


@dataclass
class Weighting:
    signal: Annotated[str | None, Option(metavar="NAME", help="A pair's weight: amount or occasions.")] = None
    half_life: Annotated[float | None, Option(metavar="DAYS", help="The age at which a purchase counts half.")] = None
    blocks: Annotated[int | None, Option(metavar="N", help="Blocks of the matrix.  [default: automatic]")] = None


@dataclass
class FeatureOptions:
    user_features: Annotated[str | None, Option(metavar="FILE", help="A table of the users' attributes.")] = None
    item_features: Annotated[str | None, Option(metavar="FILE", help="A table of the items' attributes.")] = None
    user_features_id: IdColumn = None
    item_features_id: IdColumn = None
    feature_columns: Annotated[str | None, Option(metavar="A,B", help="The columns to use.  [default: all]")] = None
    table_options: TableOptions = None

    def paths(self) -> list[str]:
        return [path for path in (self.user_features, self.item_features) if path]

    @reading_tables()
    def read(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Read the tables, and return them as keywords for `fit`. `settings` are those of the log."""
        from daskrec.ingest import preview, read_features

        tables = {}
        options = assignments(self.table_options, "--table-option")
        repeats = options.pop("repeats", "error")
        wanted = None if self.feature_columns is None else [name.strip() for name in split_ids(self.feature_columns)]
        for side in "user", "item":
            if path := getattr(self, f"{side}_features"):
                ids = id_column(path, getattr(self, f"{side}_features_id"), settings.get(side), **options)
                columns = [column(name) for name in wanted] if wanted else None
                if wanted and len(self.paths()) > 1:  # each table has some of them
                    names = {
                        (found.name or str(found.position)).casefold() for found in preview(path, **options).columns
                    }
                    columns = [column(name) for name in wanted if name.casefold() in names] or None
                tables[f"{side}_features"] = read_features(path, ids, columns, repeats=repeats, **options)
        return tables


@with_groups
def train(
    log: LogPath,
    out: Annotated[str, Option(metavar="MODEL", help="The folder to save the model in.")],
    columns: ColumnOptions,
    hyperparameters: Hyperparameters,
    weighting: Weighting,
    features: FeatureOptions,
    cluster: Cluster,
    model: Annotated[str, Option(metavar="NAME", help=f"{NAMES}.")] = "auto",
    validation: Annotated[str | None, Option(metavar="LOG", help="Explicit ALS reports its RMSE on this.")] = None,
    checkpoint: Annotated[str | None, Option(metavar="DIR", help="Keep progress here, and resume from it.")] = None,
    as_json: AsJson = False,
) -> None:
    """Train a model on a log, and save it.

    Example: daskrec train sales/ --user customer --item sku --value quantity --time date --out model
    """
    import daskrec
    from daskrec.registry import model_type
    from daskrec.storage.outputs import StorePath
    from daskrec.storage.store import check_destination

    learner = model_type(model)(**hyperparameters.settings())
    inputs = [*columns.inputs(log), *features.paths(), *filter(None, [validation])]
    check_destination(StorePath(out), "model", [*inputs, *filter(None, [checkpoint])])
    if checkpoint:
        check_destination(StorePath(checkpoint), "checkpoint", inputs)
    extras = {
        "validation": validation,
        "user_features": features.user_features,
        "item_features": features.item_features,
    }
    for name, path in extras.items():
        if path and name not in learner.takes:
            raise SettingError(f"The model {model} takes no --{name.replace('_', '-')}.")
    features.table_options = with_encoding(features.table_options, columns.encoding)
    with cluster.running(plans.training(learner.name)), _compiling_ahead(learner, columns):
        rows = columns.read(log)
        learner.check_kind(rows.kind)
        more = features.read(rows.settings)
        if "exact_ids" in learner.takes:
            more["exact_ids"] = columns.exact_ids
        if validation:
            more["validation"] = daskrec.read_log(validation, **rows.settings)
        learner.fit(daskrec.pivot(rows, **given(weighting)), checkpoint=checkpoint, **more)
        learner.save(out)
    report(learner, out, as_json)


def _compiling_ahead(learner: "Model", columns: ColumnOptions) -> AbstractContextManager[None]:
    """Only Auto on purchases has enough kernels to share them between two processes."""
    if learner.name != "auto" or columns.rating is not None:
        return nullcontext()
    from daskrec.auto.rehearsal import rehearsing

    return rehearsing()


def report(model: "Model", out: str, as_json: bool, before: "Facts | None" = None) -> None:
    """Print what a model was trained on, and where it was saved.

    before: the matrix before an update. The text then counts only the rows of that update.
    """
    matrix = model.fitted.matrix
    history = model.fitted.parameters.history
    users, items = matrix.shape
    read = matrix.facts.read
    dropped = matrix.facts.dropped
    if as_json:
        rows = {"rows_read": read, "rows_used": read - sum(dropped.values()), "dropped": dropped}
        rows |= {"stray_times": matrix.facts.stray_times, "stray_ratings": matrix.facts.stray_ratings}
        sizes = {"users": users, "items": items, "pairs": matrix.nnz}
        learnt = {"settings": model.get_params(), "history": history, "summary": model.summary()}
        learnt["live_scores"] = [asdict(score) for score in model.fitted.live_scores]
        return print_json({"model": model.name, "path": out} | rows | sizes | learnt)
    if before is not None:
        read -= before.read
        dropped = dict(Counter(dropped) - Counter(before.dropped))
    reasons = ", ".join(f"{reason}: {count:,}" for reason, count in dropped.items())
    say(f"Read {read:,} rows" + (f" and dropped {sum(dropped.values()):,} ({reasons})." if dropped else "."))
    say(f"The model has {users:,} users, {items:,} items and {matrix.nnz:,} pairs of the two.")
    for note in matrix.facts.stray_notes():
        say(note)
    if summary := model.summary():
        say(summary)
    say(f"Saved {model.name} to {out}")
