import json
import os
from pathlib import Path
from unittest import mock
from uuid import uuid4

import fsspec
import pyarrow.fs
import pytest
from fsspec.implementations.arrow import ArrowFSWrapper
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets, which may not be redistributed with the project."""
    folder = Path(os.environ.get("DASKREC_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public data sets are absent; set DASKREC_DATA to their folder")
    return folder


class Bucket:
    """The bucket "shop" on a mock S3 server. `options` and `environment` are two ways to reach it."""

    def __init__(self, endpoint):
        import s3fs

        self.options = {
            "key": "test",
            "secret": "hidden",
            "endpoint_url": endpoint,
            "client_kwargs": {"region_name": "eu-west-1"},
        }
        self.environment = {"FSSPEC_S3": json.dumps(self.options)}
        self.fs = s3fs.S3FileSystem(**self.options, skip_instance_cache=True)
        self.fs.mkdir("shop")

    def as_default(self):
        return mock.patch.dict(fsspec.config.conf, s3=self.options)


@pytest.fixture(scope="session")
def bucket():
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    with mock.patch.dict(os.environ, AWS_ENDPOINT_URL=endpoint, AWS_EC2_METADATA_DISABLED="true", NO_PROXY="127.0.0.1"):
        yield Bucket(endpoint)
    server.stop()


def folder_on(store, request):
    """An empty folder on a disk, on the mock S3, in memory, or behind Arrow's file systems as HDFS is."""
    tmp_path = request.getfixturevalue("tmp_path")
    if store == "s3":
        with request.getfixturevalue("bucket").as_default():
            yield f"s3://shop/{uuid4().hex}"
    elif store == "arrow":
        fsspec.register_implementation("arrow", ArrowDisk, clobber=True)
        yield f"arrow://{tmp_path.as_posix()}"
    else:
        yield str(tmp_path) if store == "disk" else f"memory://{uuid4().hex}"


class ArrowDisk(ArrowFSWrapper):
    protocol = "arrow"

    def __init__(self, **options):
        super().__init__(pyarrow.fs.LocalFileSystem(), **options)


@pytest.fixture(params=["s3", "memory", "arrow"])
def remote(request):
    yield from folder_on(request.param, request)


@pytest.fixture(params=["disk", "s3", "memory", "arrow"])
def anywhere(request):
    yield from folder_on(request.param, request)
