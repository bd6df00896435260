from contextlib import suppress

import psutil
import pytest
from checkout import Checkout


@pytest.fixture
def checkout(tmp_path):
    checkout = Checkout(tmp_path)
    yield checkout
    for process in psutil.process_iter(["cwd"]):  # whatever a failed test left running
        if process.info["cwd"] == str(tmp_path):
            with suppress(psutil.NoSuchProcess):
                process.kill()
