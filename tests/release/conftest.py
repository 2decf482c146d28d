import pytest

from tests.release.versions import Release


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return Release(tmp_path_factory.mktemp("release"))
