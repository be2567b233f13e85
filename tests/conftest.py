import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("BAYES_IRL_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs the real data sets: point BAYES_IRL_DATA at the folder that holds them")
    return Path(folder)
