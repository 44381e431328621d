"""Take a week's rows into a saved model, check it against the baselines, and publish lists only if it passes.

    python workflows/weekly_job.py model sales/week-02.csv --out lists.parquet

The check is the gate of `update`: the model as it stands is scored on the week's rows. If it fails, the exit status
is 2, and the lists and the model stay as they were: train afresh, or give that week's file again with the next one.
On a disk, a second job on the same model waits for the first.
"""

import argparse
import sys

import daskrec
from daskrec.storage.outputs import StorePath
from daskrec.storage.store import reserved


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

    with reserved(StorePath(args.model), "model"), daskrec.cluster():
        model = daskrec.load(args.model)
        before = model.fitted
        try:
            scored = {"n": args.n, "exclude_seen": not args.include_seen}
            model.update(args.rows, all_new=args.all_new, exact_ids=args.exact_ids, gate=True, **scored)
        except daskrec.GateError as error:
            print(f"Not published. {error}", file=sys.stderr)
            return 2
        if model.fitted is before:
            print("The model has these rows already. Nothing was changed.")
            return 0
        score = model.fitted.live_scores[-1]
        if score.users < args.fewest_users:
            print(f"Not published: only {score.users} customers could be checked.", file=sys.stderr)
            return 2
        print(score.verdict())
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
