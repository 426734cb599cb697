import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def scans():
    """The folder of real scans, which are not part of the repository."""
    if not os.environ.get("ADPATCH_TEST_DATA"):
        pytest.skip("ADPATCH_TEST_DATA is not set")
    return Path(os.environ["ADPATCH_TEST_DATA"]).resolve()
