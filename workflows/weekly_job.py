"""Take a week's rows into a saved model, check it against the baselines, and publish lists only if it passes.

    python workflows/weekly_job.py model sales/week-02.csv --out lists.parquet

The check holds out the end of the week, which neither the model nor the baselines have seen. If it fails, the exit
status is 2, and the lists and the model stay as they were: give that week's file again with the next one.
On a disk, a second job on the same model waits for the first.
"""

import argparse
import sys
from copy import copy

import daskrec
from daskrec.models.base import Model
from daskrec.storage.outputs import Place
from daskrec.storage.store import reserved


def check(old: Model, week: daskrec.Log, n: int, repeats: bool, fewest_users: int) -> str | None:
    """What is wrong, if anything. The model fails if a baseline's NDCG is above its confidence interval."""
    start, end = daskrec.split(week, fraction=0.5)
    # `update` has checked the whole week's ids, and that its rows are new, so its halves are not checked again.
    model = copy(old).update(start, all_new=True, exact_ids=True)
    matrix = model.fitted.matrix
    baselines = {"bestsellers": daskrec.Popular()}
    if matrix.facts.has_time:
        baselines["recent bestsellers"] = daskrec.Popular(days=14)
    if repeats:
        baselines["buy again"] = daskrec.BuyAgain()
    scores = {
        name: daskrec.evaluate(one, end, n, exclude_seen=not repeats, metrics="ndcg", exact_ids=True, in_sample=True)
        for name, one in ({"model": model} | {name: one.fit(matrix) for name, one in baselines.items()}).items()
    }
    for name, score in scores.items():
        print(f"{name:<20} NDCG@{n} {score.ndcg:.4f}")
    if (users := scores["model"].counts["users"]) < fewest_users:
        return f"only {users} customers could be checked"
    best = max(baselines, key=lambda name: scores[name].ndcg)
    return f"{best} do better than the model" if scores[best].ndcg > scores["model"].intervals["ndcg"][1] else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a folder written by `daskrec train`; it is updated in place")
    parser.add_argument("rows", nargs="+", help="the new rows, with the columns of the log that it was trained on")
    parser.add_argument("--out", required=True, help="a .parquet or .csv file, or a folder for parts")
    parser.add_argument("-n", type=int, default=10)
    parser.add_argument("--include-seen", action="store_true", help="lists may hold repeat purchases")
    parser.add_argument("--fewest-users", type=int, default=20, help="that the check needs")
    parser.add_argument("--all-new", action="store_true", help="rows that look like old ones are repeat purchases")
    parser.add_argument("--exact-ids", action="store_true", help="ids such as 101 and 0101 really are different")
    args = parser.parse_args()

    with reserved(Place(args.model), "model"), daskrec.cluster():
        old = daskrec.load(args.model)
        week = daskrec.read_log(args.rows, **old.fitted.matrix.facts.settings)
        model = copy(old).update(week, all_new=args.all_new, exact_ids=args.exact_ids)
        if model.fitted is old.fitted:
            print("The model has these rows already. Nothing was changed.")
            return 0
        if problem := check(old, week, args.n, args.include_seen, args.fewest_users):
            print(f"Not published: {problem}.", file=sys.stderr)
            return 2
        # Lists first: should the job die between the two, a rerun still finds the week new.
        model.lists(n=args.n, exclude_seen=not args.include_seen).write(args.out)
        model.save(args.model)
    print(f"Published {args.out}")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except daskrec.DaskrecError as error:
        sys.exit(f"Error: {error}")
