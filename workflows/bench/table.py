"""One table of ratios, with a column for each log or each rank, from rows that were saved with --json.

python -m workflows.bench.table rows.jsonl log
python -m workflows.bench.table rows.jsonl rank
"""

import json
import re
import sys
from pathlib import Path


def main(rows_path: Path, across: str) -> None:
    """An asterisk marks a ratio that was reached at lower quality."""
    cells: dict[str, dict[str, str]] = {}
    for row in map(json.loads, rows_path.read_text().splitlines()):
        rank = re.search(r", (k \d+)", row["job"])
        if row["ratio"] and (rank or across == "log"):
            column = rank[1] if rank and across == "rank" else Path(row["log"]).name
            job = f"{re.sub(r', k [0-9]+', '', row['job'])} ({row['peer']})"
            cells.setdefault(job, {})[column] = (
                f"{row['ratio']:.{int(row['ratio'] < 9.95)}f}{'' if row['equal'] else '*'}"
            )
    columns = list(dict.fromkeys(column for found in cells.values() for column in found))
    print("| Job (peer) | " + " | ".join(columns) + " |\n" + "| --- " * (len(columns) + 1) + "|")
    for job, found in cells.items():
        print(f"| {job} | " + " | ".join(found.get(column, "") for column in columns) + " |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
