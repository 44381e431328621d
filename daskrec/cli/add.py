"""daskrec add"""

from typing import Annotated, Any

from typer import Option

from daskrec.cli.options import AsJson, Cluster, ExactIds, ModelPath, TableEncoding, with_encoding, with_groups
from daskrec.cli.output import print_json, say
from daskrec.cli.train import FeatureOptions
from daskrec.errors import SettingError


@with_groups
def add(
    model: ModelPath,
    features: FeatureOptions,
    cluster: Cluster,
    out: Annotated[str | None, Option(metavar="MODEL", help="Where to save it.  [default: in place]")] = None,
    encoding: TableEncoding = None,
    exact_ids: ExactIds = False,
    as_json: AsJson = False,
) -> None:
    """Add users or items to an auto, hybrid or fm model by their features, with no training.

    Ids that the model already has get the table's values. Values that were not seen in training are ignored.

    Example: daskrec add model --item-features launches.csv
    """
    import daskrec
    from daskrec.storage.outputs import StorePath
    from daskrec.storage.store import reserved

    if not features.paths():
        raise SettingError("Name a table with --user-features or --item-features.")
    features.table_options = with_encoding(features.table_options, encoding)
    with reserved(StorePath(out or model), "model", features.paths()), cluster.running():
        loaded = daskrec.load(model)
        if not isinstance(loaded, daskrec.Hybrid | daskrec.Auto):
            raise SettingError(
                f"The {loaded.name} model in {model} cannot add users or items by their features. Train with "
                "--model hybrid and features, or take in their rows with `daskrec update`."
            )
        report: dict[str, dict[str, Any]] = {}
        for name, table in features.read(loaded.fitted.matrix.facts.settings).items():
            side = name.removesuffix("_features")
            before = sum(loaded.fitted.matrix.shape)
            add = loaded.add_users if side == "user" else loaded.add_items
            add(table, exact_ids=exact_ids)
            added = sum(loaded.fitted.matrix.shape) - before
            report[f"{side}s"] = {"added": added, "known": len(table) - added, "unseen": loaded.unseen_values[side]}
        loaded.save(out or model)
    if as_json:
        return print_json({"model": loaded.name, "path": out or model} | report)
    for side, counts in report.items():
        say(f"{side.title()} added: {counts['added']:,}. Known, and given these values: {counts['known']:,}.")
        if unseen := ", ".join(f"{column}: {count:,}" for column, count in counts["unseen"].items()):
            say(f"Ignored values that were not seen in training ({unseen}).")
    say(f"Saved {loaded.name} to {out or model}")
