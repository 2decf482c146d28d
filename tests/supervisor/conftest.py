import pytest

from tests.support.herdr import herdr as herdr
from tests.support.project import Project


@pytest.fixture
def project(tmp_path, home):
    project = Project(tmp_path, home)
    yield project
    project.close()
