"""The wheel has what it needs, works where it cannot write, and keeps the usual conventions."""

import ast
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

import daskrec
from daskrec.cli import COMMANDS
from daskrec.registry import MODELS
from daskrec.reporting import compiling

ROOT = Path(__file__).parent.parent
SOURCES = sorted((ROOT / "daskrec").rglob("*.py"))


def python(*arguments, cwd=ROOT, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=inherited | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    python("-m", "hatchling", "build", "--target", "wheel", "--directory", folder)
    with zipfile.ZipFile(folder / f"daskrec-{daskrec.__version__}-py3-none-any.whl") as opened:
        yield opened


def test_the_wheel_has_the_package_and_nothing_else(wheel):
    files = (path for path in (ROOT / "daskrec").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert packed == {path.relative_to(ROOT).as_posix() for path in files}
    assert {"daskrec/py.typed", "daskrec/reporting/static/board.js"} <= packed
    assert {"daskrec/reporting/templates/board.html", "daskrec/reporting/templates/card.html"} <= packed
    scripts = wheel.read(f"daskrec-{daskrec.__version__}.dist-info/entry_points.txt").decode()
    assert "daskrec = daskrec.cli:main" in scripts


@pytest.mark.skipif(sys.platform == "win32", reason="the user's cache folder cannot be redirected there")
def test_compiled_code_is_kept_although_the_package_cannot_be_written_to(wheel, tmp_path):
    """A file in the place of each cache folder stops even root, whom permissions do not."""
    wheel.extractall(site := tmp_path / "site")
    for package in site.rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    (tmp_path / "no-home").touch()
    job = (
        "import daskrec, numpy; from daskrec.kernels import csr, hashing; from daskrec.reporting import compiling;"
        "compiling.listen(); hashing.digest_entries(*csr.Csr.empty(1), numpy.zeros(0, numpy.int64), 0);"
        "print(daskrec.__file__)"
    )

    def said(home):
        done = python("-c", job, cwd=site, HOME=str(tmp_path / home), XDG_CACHE_HOME=str(tmp_path / home))
        assert Path(done.stdout.strip()).is_relative_to(site.resolve())
        return done.stderr.strip()

    assert [said("home"), said("home"), said("no-home")] == [compiling.MESSAGE, "", compiling.UNCACHED]


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [line for name, lines in project["optional-dependencies"].items() if name != "test" for line in lines]
    declared = {re.match(r"[\w-]+", line)[0] for line in [*project["dependencies"], *extras]}
    modules = set()
    for node in (node for path in SOURCES for node in ast.walk(ast.parse(path.read_text("utf-8")))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else [node.module]
            modules |= {name.partition(".")[0] for name in names}
    # Numba and distributed each choose the version of one. IPython is imported only when running inside it.
    modules -= {*sys.stdlib_module_names, "daskrec", "llvmlite", "tornado", "IPython"}
    installed = packages_distributions()
    assert {installed.get(module, [module])[0].lower().replace("_", "-") for module in modules} <= declared


def test_help_and_version_import_nothing_heavy():
    script = (
        "import contextlib, sys; from daskrec import cli\n"
        "for words in [['--version'], ['--help'], *([name, '--help'] for name in cli.COMMANDS)]:\n"
        "    sys.argv = ['daskrec', *words]\n"
        "    with contextlib.suppress(SystemExit): cli.main()\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    done = python("-c", script)
    assert done.stdout.startswith(f"daskrec {daskrec.__version__}\n")
    assert re.findall(r"Usage: daskrec (\w+)", done.stdout) == list(COMMANDS)
    assert not {"numpy", "pandas", "pyarrow", "numba", "dask", "distributed", "pydantic"} & set(done.stderr.split())


@pytest.mark.parametrize("kind", MODELS.values(), ids=list(MODELS))
def test_settings_follow_the_conventions_of_scikit_learn(kind):
    from sklearn.base import clone

    given = {"liked_from": 3.5} if "liked_from" in kind.setting_names() else {}
    model = kind()
    assert model.set_params(**given) is model
    copy = clone(model)
    assert type(copy) is kind and copy is not model
    assert copy.get_params() == kind().get_params() | given
    with pytest.raises(ValueError, match="no setting 'colour'"):
        model.set_params(colour=1)
