import os
import pathlib

import pytest


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("RCF_DATA_DIR"):
        pytest.skip("RCF_DATA_DIR does not name a folder of public data sets")
    return pathlib.Path(os.environ["RCF_DATA_DIR"])
