import json

import numpy as np
import pytest
import safetensors.numpy

from oneshot_fl.errors import DamagedFileError, UserError
from oneshot_fl.store import results
from oneshot_fl.store.results import Result, save_result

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


def test_a_change_to_any_byte_is_found_or_changes_nothing(tmp_path):
    save_result(path := tmp_path / "r", ARRAYS, info := {"accuracy": 82.5})
    whole, found = path.read_bytes(), 0
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            stored = Result(path)
            arrays = stored.under("")
        except UserError:
            found += 1
            continue
        np.testing.assert_equal(arrays, ARRAYS)
        assert stored.info.items() >= info.items()
    assert found > 0.9 * len(whole)


def test_a_released_result_is_checked_against_its_fingerprint(tmp_path):
    info = {"format_version": 1, "provenance": {}, "fingerprint": results.fingerprint(ARRAYS)}
    arrays = {name: array.copy() for name, array in ARRAYS.items()}
    safetensors.numpy.save_file(arrays, path := tmp_path / "r", {"oneshot_fl": json.dumps(info)})
    assert Result(path)["scalar"] == 3
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    with pytest.raises(DamagedFileError):
        Result(path)["scalar"]


@pytest.mark.parametrize(
    ("info", "version"),
    [({}, results.FORMAT_VERSION), (results.sealed(ARRAYS, {}), results.SITE_FORMAT_VERSION)],
)
def test_a_newer_format_is_refused(tmp_path, info, version):
    save_result(tmp_path / "r", ARRAYS, info, version + 1)
    with pytest.raises(UserError, match="newer oneshot-fl"):
        Result(tmp_path / "r")
