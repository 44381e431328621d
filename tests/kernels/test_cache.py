"""The compile cache, on a copy of the package with two small kernel files of its own."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import grimp
import pytest

import daskrec
from daskrec.kernels.cache import _sources

HELPER = "from daskrec.kernels.jit import inline\n\n@inline\ndef step():\n    return {}\n"
KERNEL = """from daskrec.kernels.helper import step
from daskrec.kernels.jit import kernel

@kernel
def total(numbers):
    return len(numbers) + step()
"""
CALL = """import sys
from daskrec.kernels.example import total
print(total((0,) * int(sys.argv[1])), "compiled" if total.stats.cache_misses else "cached")
"""


@pytest.fixture
def kernels(tmp_path):
    folder = tmp_path / "daskrec" / "kernels"
    folder.mkdir(parents=True)
    for name in "__init__.py", "jit.py", "cache.py":
        shutil.copy(Path(daskrec.__file__).parent / "kernels" / name, folder)
    (folder.parent / "__init__.py").touch()
    (folder / "helper.py").write_text(HELPER.format(10))
    (folder / "example.py").write_text(KERNEL)
    return folder


def run_at_once(kernels, *widths, script=CALL):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    options = {"cwd": kernels.parent.parent, "env": environment, "stdout": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-B", "-c", script, str(width)], **options) for width in widths]
    return [process.communicate()[0].strip() for process in processes]


def test_an_edit_to_an_inlined_helper_compiles_its_callers_again(kernels):
    assert run_at_once(kernels, 1) == ["11 compiled"]
    (kernels / "unrelated.py").write_text("CONSTANT = 1")
    assert run_at_once(kernels, 1) == ["11 cached"]
    (kernels / "helper.py").write_text(HELPER.format(20))
    assert run_at_once(kernels, 1) == ["21 compiled"]
    assert len(list(kernels.rglob("*.nbc"))) == 1


def test_a_cached_kernel_runs_without_the_compiler(kernels):
    script = CALL + 'print("numba.np.linalg" in sys.modules)'
    assert run_at_once(kernels, 1, script=script) == ["11 compiled\nTrue"]
    assert run_at_once(kernels, 1, script=script) == ["11 cached\nFalse"]


def test_the_digest_follows_every_import_among_the_kernels():
    graph = grimp.build_graph("daskrec", cache_dir=None)
    for module in graph.find_descendants("daskrec.kernels"):
        if not graph.find_children(module):
            used = {module} | {name for name in graph.find_upstream_modules(module) if ".kernels." in name}
            texts = {Path(find_spec(name).origin).read_bytes() for name in used}
            assert texts <= _sources(module.removeprefix("daskrec.kernels.")), module


def test_first_compiles_at_once_keep_an_entry_each_and_a_damaged_one_is_replaced(kernels):
    assert run_at_once(kernels, 1, 2) == ["11 compiled", "12 compiled"]
    assert not list(kernels.rglob("*.nbi"))  # there is no shared index to lose an entry from
    entry, _ = kernels.rglob("*.nbc")
    entry.write_bytes(entry.read_bytes()[:100])
    answers = [answer.split() for answer in run_at_once(kernels, 1, 2)]
    assert [total for total, _ in answers] == ["11", "12"]
    assert sorted(how for _, how in answers) == ["cached", "compiled"]
