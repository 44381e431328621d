"""The second process of a first run compiles the very kernels that a fit needs, and ends with the job."""

import json
import subprocess
import sys
from unittest.mock import MagicMock

import dask
import pytest
from numba.core import event

from daskrec.auto import rehearsal
from daskrec.kernels import csr
from tests.conftest import ROOT

SCRIPT = """
import json
import daskrec
from daskrec.auto import rehearsal
from daskrec.kernels import blend, byte_tiles, metrics
from daskrec.kernels.item_to_item import counts, regression, sequences
from tests.samples import log_of, shop

kernels = blend._offer_blended, blend._voted_cells, byte_tiles._pack, metrics._list_metrics
kernels += counts._strongest, regression._solve, sequences._windows
rehearsal.rehearse()
before = [len(kernel.signatures) for kernel in kernels]
daskrec.Auto(factors=64).fit(log_of(shop(4000, 300, 200)))
print(json.dumps([before, [len(kernel.signatures) for kernel in kernels]]))
"""


def test_a_fit_needs_no_other_form_of_the_rehearsed_kernels():
    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=ROOT, capture_output=True, check=True)
    before, after = json.loads(done.stdout)
    assert all(before)
    assert after == before


def test_it_ends_once_the_pipe_from_its_parent_closes():
    command = [sys.executable, "-m", rehearsal.__name__]
    orphan = subprocess.run(command, input=b"", capture_output=True, check=False)
    assert (orphan.returncode, orphan.stderr) == (1, b"")
    with subprocess.Popen(command, stdin=subprocess.PIPE) as wanted:
        assert wanted.wait() == 0


def pretend_to_compile():
    with event.trigger_event("numba:compile", data={"dispatcher": csr.locate}):
        pass


@pytest.mark.parametrize(
    ("threads", "limit", "compiles", "started"),
    [(2, "4GB", 2, 1), (2, "4GB", 0, 0), (1, "4GB", 1, 0), (2, "1GB", 1, 0)],
)
def test_it_starts_once_if_there_is_compiling_and_room_and_is_ended(monkeypatch, threads, limit, compiles, started):
    monkeypatch.setattr(rehearsal.subprocess, "Popen", popen := MagicMock())
    with dask.config.set({"num_workers": threads, "daskrec.memory-limit": limit}), rehearsal.rehearsing():
        for _ in range(compiles):
            pretend_to_compile()
    pretend_to_compile()
    assert popen.call_count == started
    assert popen.return_value.kill.call_count == started
