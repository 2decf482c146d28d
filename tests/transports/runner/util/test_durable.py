import os
import stat

import pytest

from dwp_transports.runner.util.durable import write_atomic


def test_an_atomic_write_replaces_the_file_and_leaves_nothing_behind_even_if_it_fails(tmp_path):
    write_atomic(tmp_path / "state.json", b"old")
    write_atomic(tmp_path / "state.json", b"new")
    (tmp_path / "folder").mkdir()
    with pytest.raises(IsADirectoryError):
        write_atomic(tmp_path / "folder", b"data")
    assert (tmp_path / "state.json").read_bytes() == b"new"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["folder", "state.json"]


def test_without_replace_the_first_content_stays(tmp_path):
    write_atomic(tmp_path / "stop.json", b"first", replace=False)
    write_atomic(tmp_path / "stop.json", b"second", replace=False)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"stop.json": b"first"}


@pytest.mark.parametrize(("options", "mode"), [({}, 0o600), ({"mode": 0o777}, 0o750)])
def test_a_file_is_private_unless_asked_and_never_more_open_than_the_umask(tmp_path, options, mode):
    previous = os.umask(0o027)
    try:
        write_atomic(tmp_path / "file", b"", **options)
    finally:
        os.umask(previous)
    assert stat.S_IMODE((tmp_path / "file").stat().st_mode) == mode
