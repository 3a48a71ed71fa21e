import numpy as np
import pytest
import xarray as xr

from seqbayes import DataError
from seqbayes.streams.storage import read_checkpoint, replacing, write_checkpoint

CONTENT = xr.Dataset({"x": ("n", np.arange(5000.0))}, attrs={"note": "kept"})


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "out") as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("out", "old")]


def test_a_folder_is_replaced_whole(tmp_path):
    for name in ("first", "second"):
        with replacing(tmp_path / "store") as draft:
            draft.mkdir()
            (draft / name).touch()
    assert sorted(each.name for each in tmp_path.rglob("*")) == ["second", "store"]


def test_a_checkpoint_comes_back_in_its_own_and_later_versions(tmp_path):
    write_checkpoint(tmp_path / "a.nc", CONTENT, "Stream", 1)
    for version in (1, 2):
        content = read_checkpoint(tmp_path / "a.nc", "Stream", version)
        assert content.equals(CONTENT) and content.note == "kept"


def test_another_kind_a_newer_version_and_a_plain_file_are_refused(tmp_path):
    write_checkpoint(tmp_path / "a.nc", CONTENT, "Stream", 2)
    CONTENT.to_netcdf(tmp_path / "plain.nc")
    with pytest.raises(DataError, match="kind Stream, not Inversion"):
        read_checkpoint(tmp_path / "a.nc", "Inversion", 2)
    with pytest.raises(DataError, match=r"format version 2.*newer"):
        read_checkpoint(tmp_path / "a.nc", "Stream", 1)
    with pytest.raises(DataError, match="no checkpoint"):
        read_checkpoint(tmp_path / "plain.nc", "Stream", 1)


@pytest.mark.parametrize("length", [0, 7, 1000, 30_000, -1])
def test_a_truncated_checkpoint_is_refused(tmp_path, length):
    path = tmp_path / "a.nc"
    write_checkpoint(path, CONTENT, "Stream", 1)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(DataError, match=r"a\.nc is truncated"):
        read_checkpoint(path, "Stream", 1)
