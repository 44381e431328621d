"""The files of format 2, and how a process keeps them readable."""

import gc
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import daskrec
from daskrec.storage import block_files, pinning, store
from daskrec.storage.block_files import ARRAY, IDS
from tests.samples import log_of, quick, shop

ROWS = shop()


def read_back(blocks, codec):
    file = io.BytesIO()
    record = block_files.write_sections(file, ((str(i), codec.encode(block)) for i, block in enumerate(blocks)))
    record = json.loads(json.dumps(record))
    assert file.tell() == record["bytes"]
    file.seek(0)
    assert block_files.has_its_checksums(file, record)
    return [block_files.read_section(section, codec, file.getbuffer()) for section in record["sections"].values()]


@given(st.lists(arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)), min_size=1))
def test_arrays_of_any_type_and_shape_read_back(blocks):
    blocks = [block.T for block in blocks]
    for found, block in zip(read_back(blocks, ARRAY), blocks, strict=True):
        np.testing.assert_array_equal(found, block, strict=True)


@given(st.lists(st.text(), min_size=2), st.lists(st.integers(0, 2**64 - 1), min_size=2))
def test_ids_read_back_also_from_a_slice(texts, numbers):
    blocks = [pa.array(texts, pa.large_string())[1:], pa.array(numbers, pa.uint64())[1:], pa.array([-1, 7])]
    assert read_back(blocks, IDS) == blocks


@pytest.mark.parametrize("small", [True, False])
@pytest.mark.parametrize("windows", [True, False])
def test_a_loaded_model_survives_its_folder(tmp_path, monkeypatch, small, windows):
    model = quick("nmf").fit(daskrec.pivot(log_of(ROWS), blocks=3))
    model.save(tmp_path / "model")
    monkeypatch.setattr(pinning, "OPEN_FILES_CAN_BE_DELETED", not windows and sys.platform != "win32")
    monkeypatch.setattr(store.Reader, "small", property(lambda _: small, lambda *_: None), raising=False)
    loaded = daskrec.load(tmp_path / "model")
    if windows:
        assert not [file for file in psutil.Process().open_files() if str(tmp_path) in file.path]
    shutil.rmtree(tmp_path / "model")
    assert all(block.location.url is None for block in loaded.fitted.blocks())
    pd.testing.assert_frame_equal(loaded.recommend([1000, 1100]), model.recommend([1000, 1100]))


@pytest.mark.skipif(sys.platform != "linux", reason="lists the files that this process has mapped")
@pytest.mark.parametrize("windows", [True, False])
def test_on_windows_a_block_that_a_worker_has_read_keeps_no_saved_file_mapped(tmp_path, monkeypatch, windows):
    model = quick("nmf").fit(log_of(ROWS))
    expected = model.fitted.parameters.item_vectors.whole().copy()
    model.save(tmp_path / "model")
    shutil.copytree(tmp_path / "model", tmp_path / "copy")
    monkeypatch.setattr(pinning, "OPEN_FILES_CAN_BE_DELETED", not windows)
    urls = [block.location.url for block in daskrec.load(tmp_path / "copy").fitted.parameters.item_vectors.blocks]
    gc.collect()
    blocks = [url.open() for url in urls]
    assert any(str(tmp_path / "copy") in found.path for found in psutil.Process().memory_maps()) != windows
    np.testing.assert_array_equal(np.concatenate(blocks), expected)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits")
@pytest.mark.parametrize("hard_limit", ["64", "resource.getrlimit(resource.RLIMIT_NOFILE)[1]"])
def test_a_model_of_more_files_than_may_be_open_loads_without_dask(tmp_path, hard_limit):
    daskrec.Popular().fit(daskrec.pivot(log_of(ROWS), blocks=100)).save(tmp_path / "model")
    assert len(list(tmp_path.rglob("*.bin"))) > 64
    script = f"""
import resource, shutil, sys, daskrec
resource.setrlimit(resource.RLIMIT_NOFILE, (64, {hard_limit}))
model = daskrec.load(sys.argv[1])
shutil.rmtree(sys.argv[1])
print(len(model.recommend(range(1000, 1120), n=1)), "dask" in sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path / "model"], text=True)
    assert output.split() == ["120", "False"]


def test_a_checkpoint_of_format_1_is_refused_and_kept(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "formats" / "format-1.zip", tmp_path)
    manifest = tmp_path / "matrix" / store.MANIFEST
    facts = json.loads(manifest.read_text()) | {"kind": "checkpoint"}
    del facts["checksum"]
    manifest.write_text(json.dumps(facts | {"checksum": store._digest(facts)}))
    with pytest.raises(daskrec.DaskrecError, match="earlier release"):
        quick("nmf").fit(log_of(ROWS), checkpoint=manifest.parent)
    assert json.loads(manifest.read_text())["format"] == 1


def test_every_block_can_be_read_at_its_url(anywhere):
    matrix = daskrec.pivot(log_of(ROWS), blocks=2)
    matrix.save(f"{anywhere}/matrix")
    for ids, rows in zip(matrix.user_ids.blocks.blocks, matrix.by_user.blocks, strict=True):
        assert ids.location.url.open() == ids.open()
        np.testing.assert_array_equal(rows.location.url.open().pairs.values, rows.open().pairs.values)
