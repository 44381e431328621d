"""What any release has saved opens whole, and answers as it did then."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import daskrec
from daskrec.storage.store import FORMAT
from tests.formats.archive import answers, contents

LATER = pd.DataFrame({"user": [7], "item": "sku001", "value": 1, "rating": 5, "time": pd.Timestamp("2026-01-01")})


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_saved_models_and_matrices_still_open(version, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"format-{version}.zip"), tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    assert contents(daskrec.Interactions.open(tmp_path / "matrix")) == expected["matrix"]
    for name, then in expected["models"].items():
        model = daskrec.load(tmp_path / name)
        now = answers(model)
        assert then.pop("settings").items() <= now["settings"].items()
        for question, answer in then.items():
            assert now[question] == pytest.approx(answer, rel=2e-3, abs=2e-4), f"{name}: {question}"
        assert 7 in model.update(LATER).fitted.matrix.users
