"""The workflows of a shop, run as scripts."""

import os
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import daskrec
from tests.clusters import ROOT
from tests.samples import log_of, quick, shop


@pytest.fixture
def workflow(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(ROOT / "workflows" / name))["main"]()

    return run


def test_preference_vectors_have_sixteen_factors_and_length_one(workflow):
    workflow("purchase_preferences.py", ROOT / "data" / "shop" / "purchases.csv", "out")
    for name in "customers", "products":
        vectors = pd.read_parquet(f"out/{name}.parquet").iloc[:, 1:]
        assert vectors.shape[1] == 16
        assert set(np.linalg.norm(vectors, axis=1).round(4)) <= {0, 1}


def weeks(shift=0):
    """With a shift, the week's purchases go to customers of other tastes."""
    rows = shop(rows=6000, users=400, items=200)
    quick("implicit-als", iterations=10).fit(log_of(rows[:5400])).save("model")
    rows[5400:].assign(user=rows["user"] + shift).to_csv("week.csv", index=False)


def test_the_weekly_job_publishes_a_good_model_once(workflow, tmp_path):
    weeks()
    assert workflow("weekly_job.py", "model", "week.csv", "--out", "lists.csv") == 0
    model = daskrec.load("model")
    assert model.fitted.matrix.facts.read == 6000
    assert pd.read_csv("lists.csv")["item"].tolist() == model.recommend_all().compute()["item"].tolist()
    (tmp_path / "lists.csv").unlink()
    assert workflow("weekly_job.py", "model", "week.csv", "--out", "lists.csv") == 0
    assert not (tmp_path / "lists.csv").exists()


def test_the_weekly_job_publishes_nothing_for_a_model_that_loses_to_bestsellers(workflow, tmp_path, capsys):
    weeks(shift=1)
    (tmp_path / "lists.csv").write_text("last week's")
    assert workflow("weekly_job.py", "model", "week.csv", "--out", "lists.csv") == 2
    assert "clearly behind the baseline" in capsys.readouterr().err
    assert (tmp_path / "lists.csv").read_text() == "last week's"
    assert daskrec.load("model").fitted.matrix.facts.read == 5400


@pytest.mark.skipif(not shutil.which("ip") or os.geteuid() != 0, reason="network namespaces need root and iproute2")
def test_hosts_that_share_no_disk_give_the_same_model():
    if subprocess.run(["unshare", "--net", "--mount", "true"]).returncode:
        pytest.skip("this machine does not allow namespaces")
    script = ROOT / "workflows" / "separate_hosts.py"
    done = subprocess.run([sys.executable, script, "--rows", "20000"], capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "largest difference" in done.stdout
