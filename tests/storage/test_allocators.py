"""Under Dask's nanny, a task's temporary arrays reuse memory, and the worker's own setting holds afterwards."""

import os
import platform
import subprocess
import sys

import pytest

SCRIPT = """
import resource
import numpy as np
from daskrec.engine import compute, task

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(100):
        np.ones(100_000)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

compute([task("import", int)])
print(faults(), *compute([task("allocate", faults)]))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the nanny's setting is one of glibc's")
@pytest.mark.parametrize(("more", "reuses"), [({}, True), ({"MALLOC_MMAP_THRESHOLD_": "131072"}, False)])
def test_temporaries_reuse_pages_only_inside_tasks_and_unless_the_user_has_said_otherwise(more, reuses):
    environment = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"} | more
    done = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, check=True)
    outside, inside = map(int, done.stdout.split())
    assert outside >= 100
    assert (inside < outside / 10) == reuses
