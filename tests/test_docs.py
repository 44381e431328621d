"""The manual's examples run, its links lead somewhere, and its reference is complete.

Each page runs from top to bottom in a new folder that has data/shop. That takes in its `python` blocks, and the
`daskrec` commands in its shell or unmarked blocks. To leave a block out, put `<!-- not run: why -->` above it.
"""

import logging
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import dask
import distributed
import pytest

import daskrec
from daskrec import cli, registry
from workflows.make_reference import reference

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(?P<skip><!-- not run: [^>]+-->\s*?)?^ *```(?P<language>\w*)\n(?P<code>.*?)^ *```$", re.M | re.S)
SHELLS = "", "sh", "bash", "shell", "console"


def examples(text):
    """(line, language, code) for each Python block and each daskrec command."""
    for block in BLOCK.finditer(text):
        line, code = text.count("\n", 0, block.start("code")) + 1, textwrap.dedent(block["code"])
        if block["skip"]:
            continue
        if block["language"] == "python":
            yield line, "python", code
        elif block["language"] in SHELLS:
            for command in re.findall(r"^(?:\$ )?(daskrec [a-z-].*)", code.replace("\\\n", " "), re.M):
                yield line, "shell", command


def run_command(command, monkeypatch):
    """In this process, which saves importing Dask each time, unless it needs a shell."""
    words = shlex.split(command, comments=True)
    if {"|", ">", ">>", "2>", "&&", "<"} & set(words):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        return subprocess.run(command, shell=True, env=os.environ | {"PATH": path}).returncode
    monkeypatch.setattr(sys, "argv", words)
    with pytest.raises(SystemExit) as leaving:
        cli.main()
    return leaving.value.code or 0


@pytest.fixture
def sandbox(tmp_path, monkeypatch):
    """A folder to run in. Afterwards, this closes what an example left open and undoes its settings."""
    shutil.copytree(ROOT / "data" / "shop", tmp_path / "data" / "shop")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_registered", {})
    pytest.importorskip("matplotlib").use("agg")
    logger = logging.getLogger("daskrec")
    with dask.config.set({"daskrec": dict(dask.config.get("daskrec", {}))}):
        yield
        with suppress(ValueError):
            while True:
                client = distributed.default_client()
                client.close()
                if client.cluster is not None:
                    client.cluster.close()
    logger.setLevel(logging.NOTSET)
    logging.getLogger("daskrec.compiling").disabled = False


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, sandbox, monkeypatch):
    names = {"__name__": "__main__"}
    for line, language, code in examples(page.read_text("utf-8")):
        if language == "python":
            exec(compile("\n" * (line - 1) + code, page, "exec"), names)
        else:
            assert run_command(code, monkeypatch) == 0, f"{page.name}:{line}: {code}"


def test_examples_are_found_unless_they_are_marked():
    blocks = [
        "```python\nx = 1\n```",
        "<!-- not run: needs S3 -->\n```python\nx = 2\n```",
        "```\npip install daskrec\n$ daskrec demo \\\n  --rows 1000\ndaskrec 0.1.0\n```",
        "<!-- not run: needs a scheduler -->\n\n```sh\ndaskrec demo --scheduler HOST\n```",
        "```text\ndaskrec train LOG\n```",
        "1. A step:\n\n   ```python\n   x = 3\n   ```",
    ]
    found = [(line, code.split()) for line, _, code in examples("\n\n".join(blocks))]
    assert found == [(2, ["x", "=", "1"]), (11, ["daskrec", "demo", "--rows", "1000"]), (30, ["x", "=", "3"])]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text("utf-8")))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_reference_is_up_to_date():
    written = (ROOT / "docs" / "reference.md").read_text("utf-8")
    assert written == reference(), "run: python workflows/make_reference.py"


def test_the_reference_describes_every_public_name():
    written = reference()
    headings = set(re.findall(r"^### (\w+)$", written, re.M))
    assert set(daskrec.__all__) - headings <= {"Model"}  # its heading is "Every model"
    assert re.findall(r"^- `[^`]*`$", written, re.M) == [], "add a docstring, or keep the member out of the reference"
