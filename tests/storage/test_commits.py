"""A finished file takes the place of an old one."""

from pathlib import Path

import pytest

from daskrec.storage import commits


@pytest.mark.parametrize(("patience", "expected"), [(60, "new"), (0, "old")])
def test_on_windows_a_file_is_replaced_once_its_reader_has_closed_it(tmp_path, monkeypatch, patience, expected):
    for name in "old", "new":
        (tmp_path / name).write_text(name)
    replace = Path.replace

    def refuse_once(*paths):
        monkeypatch.setattr(Path, "replace", replace)
        raise PermissionError

    monkeypatch.setattr(Path, "replace", refuse_once)
    monkeypatch.setattr(commits, "READER_SECONDS", patience)
    if patience:
        commits.replace_on_disk(tmp_path / "new", tmp_path / "old")
    else:
        with pytest.raises(PermissionError):
            commits.replace_on_disk(tmp_path / "new", tmp_path / "old")
    assert (tmp_path / "old").read_text() == expected
