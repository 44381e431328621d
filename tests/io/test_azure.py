"""Models and lists in Azure Blob Storage, on the Azurite emulator (`npm install --global azurite`)."""

import base64
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import daskrec
from daskrec.storage import commits
from tests.clusters import processes, until
from tests.samples import log_of, quick, shop

adlfs = pytest.importorskip("adlfs")
pytestmark = pytest.mark.skipif(shutil.which("azurite-blob") is None, reason="needs azurite-blob")

KEY = base64.b64encode(b"hidden").decode()


@pytest.fixture
def options(tmp_path):
    """The storage options of an account that has the container "shop"."""
    command = ["azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", "0", "--inMemoryPersistence"]
    command += ["--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    log = tmp_path / "azurite.log"
    with log.open("w") as output:
        environment = os.environ | {"AZURITE_ACCOUNTS": f"test:{KEY}"}
        server = subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=output)
    try:
        address = until(lambda: re.search(r"listens on (http://127\.0\.0\.1:\d+)", log.read_text()))[1]
        account = f"DefaultEndpointsProtocol=http;AccountName=test;AccountKey={KEY};BlobEndpoint={address}/test;"
        options = {"connection_string": account, "anon": False}
        adlfs.AzureBlobFileSystem(**options).mkdir("shop")
        yield options
    finally:
        server.kill()
        server.wait()


def test_threads_and_then_workers_replace_a_model_and_its_lists(options, tmp_path):
    fs = adlfs.AzureBlobFileSystem(**options)

    def job(blocks):
        model = quick("nmf").fit(daskrec.pivot(log_of(shop()), blocks=blocks))
        model.save("az://shop/model", options)
        model.recommend_all(n=2).to_parquet("az://shop/lists", storage_options=options)
        loaded = daskrec.load("az://shop/model", options)
        pd.testing.assert_frame_equal(loaded.user_factors, model.user_factors)
        lists = pd.read_parquet("shop/lists", filesystem=fs)
        np.testing.assert_allclose(lists["score"], loaded.recommend(loaded.user_factors.index, n=2)["score"], atol=1e-5)
        assert len({name.split("/")[0] for name in commits.file_sizes(fs, "shop/model")}) == 2
        assert all(re.match(r"part-|_daskrec", name) for name in commits.file_sizes(fs, "shop/lists"))
        assert KEY.encode() not in fs.cat_file("shop/model/daskrec.json")

    job(blocks=3)
    with processes(tmp_path / "cluster", NO_PROXY="127.0.0.1") as running:
        running.start_scheduler()
        running.start_worker()
        with daskrec.cluster(running.address, dashboard_port=None):
            job(blocks=2)
