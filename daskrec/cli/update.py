"""daskrec update"""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from daskrec.cli.options import AsJson, Cluster, ColumnOptions, Length, LogPath, ModelPath, with_groups
from daskrec.cli.output import print_json, say
from daskrec.cli.train import report
from daskrec.errors import GateError


@with_groups
def update(
    model: ModelPath,
    log: LogPath,
    columns: ColumnOptions,
    cluster: Cluster,
    out: Annotated[str | None, Option(metavar="MODEL", help="Where to save it.  [default: in place]")] = None,
    all_new: Annotated[
        bool, Option("--all-new", help="Rows that look like ones the model has are repeat purchases, and count.")
    ] = False,
    gate: Annotated[
        bool, Option("--gate", help="Exit with status 2 and save nothing if a baseline is clearly better on the rows.")
    ] = False,
    n: Length = 10,
    include_seen: Annotated[bool, Option("--include-seen", help="Score lists that may hold repeats.")] = False,
    as_json: AsJson = False,
) -> None:
    """Take new rows into a model, from a warm start.

    The log is read with the settings saved in the model. Rows that the model has already are not counted twice.
    First the model is scored on the new rows beside the baselines, and it keeps those scores.

    Example: daskrec update model sales/2026-01-05.csv
    """
    import daskrec
    from daskrec.storage.outputs import StorePath
    from daskrec.storage.store import reserved

    with reserved(StorePath(out or model), "model", columns.inputs(log)), cluster.running():
        learner = daskrec.load(model)
        before = learner.fitted
        rows = columns.read(log, before.matrix.facts.settings)
        try:
            learner.update(
                rows, all_new=all_new, exact_ids=columns.exact_ids, gate=gate, n=n, exclude_seen=not include_seen
            )
        except GateError as error:
            if as_json:
                print_json({"model": learner.name, "path": model, "unchanged": True, "refused": asdict(error.score)})
            raise
        changed = learner.fitted is not before
        if changed or out:
            learner.save(out or model)
    if changed:
        report(learner, out or model, as_json, before.matrix.facts)
    elif as_json:
        print_json({"model": learner.name, "path": out or model, "unchanged": True})
    else:
        say("The model has these rows already, and is unchanged. If they are repeat purchases, give --all-new.")
