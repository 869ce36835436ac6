import os
import shutil

import pytest
from hypothesis import settings

from tests.samples import write_samples

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["USE_HUB_KERNELS"] = "NO"
os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"  # on a busy machine, threads mostly spin waiting for each other
# Cloud clients without credentials would ask a metadata address. They meet a closed port instead.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true", GCE_METADATA_HOST="127.0.0.1:1", GCE_METADATA_IP="127.0.0.1:1"
)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    write_samples(folder)
    return folder


@pytest.fixture
def workspace(samples, tmp_path):
    """A folder with model/, train.csv and dev.csv that the test may change."""
    return shutil.copytree(samples, tmp_path / "workspace")
