"""daskrec split"""

import re
from dataclasses import dataclass
from typing import Annotated

from typer import Option

from daskrec.cli.options import AsJson, Cluster, ColumnOptions, LogPath, given, with_groups
from daskrec.cli.output import command_line, print_json, print_table, say
from daskrec.errors import SettingError


@dataclass
class Split:
    by: Annotated[
        str | None,
        Option(
            metavar="HOW", help="time, random, leave-one-out, item-cold or user-cold.  [default: time, else random]"
        ),
    ] = None
    at: Annotated[str | None, Option(metavar="DATE", help="Hold out the rows from this date on.")] = None
    fraction: Annotated[float | None, Option(metavar="X", help="The share to hold out.  [default: 0.2]")] = None
    basket_minutes: Annotated[
        float | None, Option(metavar="N", help="Leave-one-out: rows this close to the last are one basket.")
    ] = None


@with_groups
def split(
    log: LogPath,
    out: Annotated[str, Option(metavar="DIR", help="The folder for train.parquet and test.parquet.")],
    columns: ColumnOptions,
    how: Split,
    cluster: Cluster,
    folds: Annotated[int | None, Option(metavar="K", help="Write K folds, whose test files make up the log.")] = None,
    seed: Annotated[int, Option(metavar="N", help="The seed of a random split.")] = 0,
    form: Annotated[str, Option("--format", metavar="NAME", help="parquet or csv.")] = "parquet",
    as_json: AsJson = False,
) -> None:
    """Split a log into a file to train on and a file to test on.

    The files have the columns that were read, under the same names.

    Example: daskrec split sales/ --user customer --item sku --time date --at 2025-11-01 --out split
    """
    import daskrec
    from daskrec.evaluation.saving import as_results, column_names
    from daskrec.evaluation.splits import HELD_OUT, MOST_FOLDS
    from daskrec.limits import Limits
    from daskrec.storage.outputs import StorePath, check_file, failing_clearly, whole_files

    Limits(str, choices=("parquet", "csv")).checked("--format", form)
    Limits(int, low=2, high=MOST_FOLDS, optional=True).checked("--folds", folds)
    if folds and given(how).keys() - {"by"}:
        raise SettingError("--folds divides the whole log, so --at, --fraction and --basket-minutes do not apply.")
    endings = [f"-{fold + 1}-of-{folds}" for fold in range(folds)] if folds else [""]
    folder = out if StorePath(out).path == "/" else out.rstrip("/")
    paths = [[f"{folder}/{side}{ending}.{form}" for side in ("train", "test")] for ending in endings]
    for path in (path for pair in paths for path in pair):
        check_file(StorePath(path), columns.inputs(log))
    store_path = StorePath(folder)
    file_names = [[path.rpartition("/")[2] for path in pair] for pair in paths]
    with failing_clearly(store_path):
        _refuse_other_folds(out, store_path.entries() - {name for pair in file_names for name in pair}, form)
    with cluster.running():
        rows = columns.read(log)
        if folds:
            splits = daskrec.folds(rows, folds, how.by or "random", seed=seed)
        else:
            splits = [daskrec.split(rows, seed=seed, **given(how))]
        written = []
        for (train, _), (train_path, test_path) in zip(splits, paths, strict=True):
            kept = train.counts.used
            dropped = dict(train.counts.dropped)
            held = dropped.pop(HELD_OUT, 0)
            if not kept or not held:
                raise SettingError(f"This split leaves no row to {'test' if kept else 'train'} on. Choose another.")
            written.append({"train": train_path, "test": test_path, "train_rows": kept, "test_rows": held})
        # A new file to train on beside an old one to test on would leak, so none is replaced until all are written.
        with failing_clearly(store_path), whole_files(store_path) as draft:
            for sides, pair in zip(splits, file_names, strict=True):
                for side, name in zip(sides, pair, strict=True):
                    with (draft / name).open("wb") as file:
                        as_results(side, rows).write_file(file, form)
    names = column_names(rows)
    if as_json:
        return print_json(({"folds": written} if folds else written[0]) | {"dropped": dropped, "columns": names})
    files = [(one[side], one[f"{side}_rows"]) for one in written for side in ("train", "test")]
    print_table(["file", "rows"], files)
    if dropped:
        say("Dropped " + ", ".join(f"{reason}: {count:,}" for reason, count in dropped.items()) + ".")
    options = _reading_options(names, rows.cleaner.purchase, columns.event_weights)
    say(f"\nNext: {command_line('train', paths[0][0], *options, '--out', 'model')}")
    say(f"      {command_line('evaluate', 'model', paths[0][1])}")


def _reading_options(names: dict[str, str], purchase: tuple[str, ...], event_weights: str | None) -> list[str]:
    """The options with which another command reads the files that were written."""
    options = [word for role, name in names.items() for word in (f"--{role}", name)]
    if purchase:
        options += ["--purchase", ",".join(purchase)]
    if event_weights:
        options += ["--event-weights", event_weights]
    return options


def _refuse_other_folds(out: str, staying: set[str], form: str) -> None:
    """Whoever reads `test*.parquet` from the folder would get the rows of both splits."""
    earlier = [name for name in staying if re.fullmatch(rf"(train|test)(-[0-9]+-of-[0-9]+)?\.{form}", name)]
    if earlier:
        raise SettingError(
            f"{out} holds {min(earlier)} of a split with another number of folds, which this one would not replace. "
            "Delete that split's files, or name another folder."
        )
