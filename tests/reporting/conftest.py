import json
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

from daskrec.reporting import compiling
from tests.reporting.helpers import until

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


@pytest.fixture(autouse=True)
def nothing_is_compiling(monkeypatch):
    """An earlier test may have killed a worker while that was compiling."""
    monkeypatch.setattr(compiling, "clock", compiling.CompileTimer())


@pytest.fixture(scope="module")
def browser():
    """For one module only: Playwright keeps an event loop running on this thread."""
    api = pytest.importorskip("playwright.sync_api")
    found = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if found is None:
        pytest.skip("Chromium is not on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=OFFLINE)


@pytest.fixture
def page(browser):
    opened, errors = browser.new_page(viewport={"width": 1280, "height": 780}), []
    opened.on("pageerror", lambda error: errors.append(error))
    yield opened
    opened.close()
    assert not errors


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    """The address of a `dask scheduler` with one `dask worker`, on loopback, with its pages under a prefix."""
    folder = tmp_path_factory.mktemp("scheduler")
    file = folder / "scheduler.json"
    common = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file]
    commands = ["scheduler", "--port", "0", "--dashboard-prefix", "team"], ["worker", "--no-nanny", "--nthreads", "2"]
    with ExitStack() as stack:
        output = stack.enter_context((folder / "output.txt").open("w"))
        for command in commands:
            arguments = [sys.executable, "-m", "dask", *command, *common]
            process = subprocess.Popen(arguments, cwd=folder, stdout=output, stderr=output)
            stack.callback(process.wait)
            stack.callback(process.kill)
        until(lambda: file.exists() and file.read_text().endswith("}"))
        yield json.loads(file.read_text())["address"]
