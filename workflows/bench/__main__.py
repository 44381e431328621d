"""Time daskrec beside its peers, and check that the quality is equal.

python -m workflows.bench                       the speed targets, on a generated 10M-row log
python -m workflows.bench als top-n --log DIR   some benchmarks, on your own log
python -m workflows.bench everything --log 100k 1m dense    every operation, on logs of several shapes
"""

import argparse
import json
import os
import pkgutil
import platform
import statistics
import tempfile
from dataclasses import asdict
from importlib import import_module, metadata
from pathlib import Path

# Some machines force an old BLAS kernel, which would slow both sides. BLAS reads these when it loads.
for variable in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
    os.environ.pop(variable, None)

from dask.system import CPU_COUNT  # noqa: E402

from workflows.bench.harness import BENCHMARKS, Row, Run  # noqa: E402
from workflows.bench.shapes import GENERATED, REAL  # noqa: E402

TARGETS = ["whole-job", "pivot", "als", "explicit-als", "nmf", "top-n", "item-knn", "warp"]
EVERYTHING = ["pivot", "split", "baselines", "als", "explicit-als", "nmf", "item-knn", "user-knn", "warp", "bpr"]
EVERYTHING += ["queries", "evaluate", "update", "keeping", "commands"]
PACKAGES = (
    "daskrec",
    "dask",
    "numba",
    "numpy",
    "pandas",
    "implicit",
    "irspack",
    "cmfrec",
    "scikit-learn",
    "lightfm-next",
)


def spread(seconds: list[float]) -> str:
    if not seconds:
        return ""
    scale, unit = (1000, "ms") if max(seconds) < 0.1 else (1, "s")
    low, middle, high = (f"{scale * x:.3g}" for x in (min(seconds), statistics.median(seconds), max(seconds)))
    return f"{middle} {unit}" + (f" ({low}–{high})" if len(seconds) > 1 else "")


def line(row: Row) -> str:
    ratio, target = (f"{row.ratio:.1f}x" if row.ratio else ""), (f"{row.target:g}x" if row.target else "")
    cells = row.job, spread(row.ours), row.peer, spread(row.theirs), ratio, target, row.quality
    return f"| {' | '.join(cells)} | {'yes' if row.met else 'NO'} |"


def main() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if not module.name.startswith("_"):
            import_module(f"workflows.bench.{module.name}")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}; or api, or everything")
    shapes = f"{', '.join([*GENERATED, *REAL])}, or Parquet with customer_id, product_id, quantity, rating, timestamp"
    parser.add_argument("--log", nargs="+", default=["10m"], help=shapes)
    parser.add_argument("--large", help="the same, for the benchmarks of scale, in place of each one's own")
    parser.add_argument(
        "--data", type=Path, default=os.environ.get("DASKREC_DATA", "../shared/data"), help="public sets"
    )
    parser.add_argument("--ranks", type=int, nargs="+", help="in place of each benchmark's own")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, default=CPU_COUNT)
    parser.add_argument("--json", type=Path, help="also append the rows to this file, one to a line")
    args = parser.parse_args()
    groups = {"everything": EVERYTHING, "api": EVERYTHING[:-1]}
    names = [one for name in args.names or TARGETS for one in groups.get(name, [name])]
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")

    installed = {package.name: package.version for package in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    print(f"{platform.machine()}, {args.threads} threads, Python {platform.python_version()}, {versions}")
    for shape in args.log:
        print(f"\nLog: {shape}\n\n| Job | daskrec | Peer | Peer's time | Ratio | Target | Quality | Met |")
        print("| --- " * 8 + "|")
        with tempfile.TemporaryDirectory() as work:
            run = Run(shape, args.large, args.data, Path(work), args.repeats, args.threads, args.ranks)
            for row in (row for name in names for row in BENCHMARKS[name](run)):
                print(line(row), flush=True)
                if args.json:
                    record = asdict(row) | {"ratio": row.ratio, "log": shape}
                    with args.json.open("a") as file:
                        print(json.dumps(record, default=lambda x: x.item()), file=file)


if __name__ == "__main__":
    main()
