"""Tests creating a file atomically."""

import stat

import pytest

from lakepact_common.new_files import create_atomically


def test_the_file_appears_when_it_is_complete_and_is_private(tmp_path):
    file = tmp_path / "key"
    with create_atomically(file) as stream:
        stream.write(b"secret")
        assert not file.exists()
    assert (list(tmp_path.iterdir()), file.read_bytes()) == ([file], b"secret")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_an_existing_file_is_kept(tmp_path):
    file = tmp_path / "key"
    file.write_bytes(b"first")
    with pytest.raises(FileExistsError), create_atomically(file) as stream:
        stream.write(b"second")
    assert (list(tmp_path.iterdir()), file.read_bytes()) == ([file], b"first")


def test_a_failure_leaves_nothing(tmp_path):
    with pytest.raises(TypeError), create_atomically(tmp_path / "key") as stream:
        stream.write("not bytes")
    assert list(tmp_path.iterdir()) == []
