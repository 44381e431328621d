"""The tutorials run from a fresh copy, and a notebook shows progress and plots as it should."""

import os
import re
import shutil
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

from daskrec.reporting import compiling

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
# An IP address, an absolute path, or the address of an object in memory.
MACHINE_DETAILS = re.compile(r"\d+\.\d+\.\d+\.\d+|localhost|(?<![\w.</:])/\w+/|[A-Z]:\\|0x[0-9a-f]{6}")


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """Runs a notebook with this Python, beside a copy of the sample shop, and returns each code cell's outputs."""
    shutil.copytree(ROOT / "data" / "shop", tmp_path / "data" / "shop")
    (folder := tmp_path / "notebooks").mkdir()
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.delenv("MPLBACKEND", raising=False)

    def run(notebook):
        nbclient.execute(notebook, cwd=folder, timeout=600, kernel_name="python3")
        assert not list(folder.iterdir())
        return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]

    return run


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_tutorial_runs_without_noise(path, execute):
    notebook = nbformat.read(path, as_version=4)
    outputs = [output for cell in execute(notebook) for output in cell]
    errors = "".join(output.text for output in outputs if output.get("name") == "stderr")
    assert errors.replace(compiling.MESSAGE, "").strip() == ""


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_tutorial_is_stored_with_clean_outputs(path):
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    counts = [cell.execution_count for cell in cells]
    assert counts == list(range(1, len(cells) + 1)), "run: python workflows/run_notebooks.py"
    outputs = [output for cell in cells for output in cell.outputs]
    assert outputs
    assert not [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"]
    texts = [output.get("text", "") for output in outputs]
    texts += [text for output in outputs for kind, text in output.get("data", {}).items() if kind.startswith("text/")]
    assert not MACHINE_DETAILS.findall("\n".join(texts))
    assert path.stat().st_size < 200_000


def test_progress_is_one_display_a_cell_and_a_plot_shows_once(execute):
    cells = [
        "import dask, daskrec\nlog = daskrec.read_log('../data/shop/purchases.csv', 0, 1)",
        "model = daskrec.ImplicitALS(factors=4, iterations=3).fit(log)",
        "with dask.config.set({'daskrec.progress': False}):\n    daskrec.pivot(log)",
        "model.plot_history()",
        "figure = model.plot_history()",
    ]
    outputs = execute(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))))
    _, (bars,), silent, *plots = ([output.data for output in cell if "data" in output] for cell in outputs)
    assert all(word in bars["text/html"] for word in ("train implicit-als", "3/3", "loss "))
    assert " left" not in bars["text/html"]
    assert silent == []
    assert [["image/png" in shown for shown in cell] for cell in plots] == [[True], [True]]
