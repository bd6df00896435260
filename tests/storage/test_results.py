import numpy as np
import pytest
import safetensors.numpy

from oneshot_fl.errors import DamagedFileError, UserError
from oneshot_fl.storage import results
from oneshot_fl.storage.results import Result, save_result

ARRAYS = {
    "bytes": np.arange(7, dtype=np.uint8),
    "strided": np.arange(12.0).reshape(3, 4).T,
    "scalar": np.array(3),
    "empty": np.zeros((2, 0), np.float32),
}


def test_arrays_come_back_as_safetensors_reads_them(tmp_path):
    save_result(tmp_path / "r", ARRAYS, {"note": "α"})
    stored = Result(tmp_path / "r")
    for loaded in (
        {name: stored[name] for name in stored.names},
        safetensors.numpy.load_file(tmp_path / "r"),
    ):
        np.testing.assert_equal(loaded, ARRAYS)
    assert stored.info == {"note": "α", "format_version": 1}


def test_writing_to_an_array_leaves_the_file_alone(tmp_path):
    save_result(tmp_path / "r", ARRAYS, {})
    Result(tmp_path / "r")["bytes"].fill(0)
    assert Result(tmp_path / "r")["bytes"][-1] == 6


def test_a_file_cut_off_anywhere_is_refused(tmp_path):
    save_result(tmp_path / "r", ARRAYS, {})
    whole = (tmp_path / "r").read_bytes()
    for length in range(0, len(whole), 7):
        (tmp_path / "r").write_bytes(whole[:length])
        with pytest.raises(DamagedFileError):
            Result(tmp_path / "r")


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(results, "FORMAT_VERSION", 2)
        save_result(tmp_path / "r", ARRAYS, {})
    with pytest.raises(UserError, match="newer oneshot-fl"):
        Result(tmp_path / "r")
