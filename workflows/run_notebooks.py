"""Run the tutorials and store their outputs in them, so that they can be read without being run.

    python workflows/run_notebooks.py [NOTEBOOK ...]

Whatever belongs to one run is left out: progress bars, the notice about compiling, timestamps, and the output of cells
that are tagged `not-stored`, such as a dashboard's address.
"""

import sys
from pathlib import Path

import nbclient
import nbformat

from daskrec.reporting import compiling

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))


def is_transient(output: nbformat.NotebookNode) -> bool:
    if output.output_type == "stream":
        return output.text.strip() == compiling.MESSAGE
    # Progress bars are the only HTML that is displayed without being a cell's result.
    return output.output_type == "display_data" and "text/html" in output.data


def run(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    nbclient.execute(notebook, cwd=path.parent, timeout=600, kernel_name="python3", record_timing=False)
    for cell in notebook.cells:
        if "not-stored" in cell.metadata.get("tags", []):
            cell.outputs = []
        elif cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not is_transient(output)]
    notebook.metadata.language_info = {"name": "python"}
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for chosen in list(map(Path, sys.argv[1:])) or NOTEBOOKS:
        run(chosen)
