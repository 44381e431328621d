"""What is different in a container. The commands run in mount and user namespaces of their own."""

import os
import shlex
import shutil
import subprocess
import sys

import pandas as pd
import psutil
import pytest

import daskrec
from daskrec.engine.resources import _Known, _smallest_limit
from daskrec.storage import memory
from tests.clusters import ROOT
from tests.samples import shop

DASKREC = f"{shlex.quote(sys.executable)} -m daskrec"
TRAIN = f"{DASKREC} train log.parquet --user user --item item --model popular --no-dashboard"
NAMESPACES = "unshare", "--map-root-user", "--mount"


@pytest.fixture
def container(tmp_path):
    """Runs a shell script in `tmp_path`, which holds a log and the empty folders `volume`, `out` and `tmp`."""
    if not shutil.which("unshare") or subprocess.run([*NAMESPACES, "true"], capture_output=True).returncode:
        pytest.skip("this machine does not allow namespaces")
    shop().to_parquet(tmp_path / "log.parquet")
    for name in "volume", "out", "tmp":
        (tmp_path / name).mkdir()
    environment = {name: value for name, value in os.environ.items() if name not in ("USER", "LOGNAME", "HOME")}
    environment |= {"TMPDIR": str(tmp_path / "tmp"), "PYTHONPATH": str(ROOT)}

    def run(script):
        command = *NAMESPACES, "sh", "-ec", script
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=180)
        assert done.returncode == 0, done.stderr
        return done

    return run


def test_an_unknown_user_writes_to_volumes_under_a_read_only_root(container, tmp_path):
    """Twice, so that the second run replaces what the first one wrote. The volumes are the outputs themselves."""
    (tmp_path / "lists").mkdir()
    as_stranger = "unshare --map-user=12345 --map-group=12345"
    recommend = f"{DASKREC} recommend out --out lists/ --no-dashboard"
    container(f"""
        mount --bind volume out
        mount --bind lists lists
        mount --bind tmp tmp
        mount --rbind . .
        mount -o remount,bind,ro "$PWD"
        cd "$PWD"
        if touch probe || {as_stranger} id -un; then exit 1; fi
        {as_stranger} sh -ec {shlex.quote(f"{TRAIN} --out out; {recommend}; {TRAIN} --out out; {recommend}")}
    """)
    assert len(daskrec.load(tmp_path / "volume").recommend([1000])) == 10
    assert len(pd.read_parquet(tmp_path / "lists")) == 1200
    assert not list(tmp_path.rglob("*partial*"))


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    def lay_out(membership, files):
        (tmp_path / "membership").write_text(membership)
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "membership")
    return lay_out


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/slurm/job_7/step_0\n",
            {
                "slurm/memory.max": "9000000000",
                "slurm/job_7/memory.max": "900000000",
                "slurm/job_7/cpu.max": "50000 100000",
                "slurm/job_7/step_0/memory.max": "max",
                "slurm/job_7/step_0/cpu.max": "max 100000",
                "slurm/job_8/memory.max": "1000",
            },
        ),
        (
            "4:memory:/slurm/job_7\n2:cpu,cpuacct:/slurm/job_7\n0::/\n",
            {
                "memory/memory.limit_in_bytes": "9223372036854771712",
                "memory/slurm/job_7/memory.limit_in_bytes": "900000000",
                "cpu,cpuacct/cpu.cfs_quota_us": "-1",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "cpu,cpuacct/slurm/job_7/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/slurm/job_7/cpu.cfs_period_us": "100000",
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_the_limits_of_a_nested_cgroup_count(cgroups, membership, files):
    cgroups(membership, files)
    assert memory.machine_memory.__wrapped__() == min(900_000_000, psutil.virtual_memory().total)
    assert memory.machine_cores.__wrapped__() == 1


class Hosts:
    """A client whose workers each find that their host, or their cgroup, has 6 GB."""

    def run(self, function, workers, on_error):
        return dict.fromkeys(workers, 6 * 10**9)


@pytest.mark.parametrize(
    ("limits", "expected"), [([None], 6), ([0, 0], 3), ([2 * 10**9, None], 2), ([64 * 10**9, 64 * 10**9], 6)]
)
def test_a_workers_memory_is_its_own_hosts_and_not_the_clients(limits, expected):
    workers = {f"tcp://host:{port}": {"host": "host", "memory_limit": limit} for port, limit in enumerate(limits)}
    assert _smallest_limit(Hosts(), workers, _Known()) == expected * 10**9
