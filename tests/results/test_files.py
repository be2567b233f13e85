import os
import stat
from pathlib import Path

import pytest

import bayes_irl as birl
from bayes_irl.results.files import write_atomically


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("umask", [0o002, 0o077])
def test_an_output_is_made_as_an_ordinary_file_in_its_own_folder(umask, tmp_path, monkeypatch):
    """On Windows a file takes its access list from the folder that it is first made in."""
    folders, write = [], Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", lambda p, c: folders.append(p.parent) or write(p, c))
    before = os.umask(umask)
    try:
        write_atomically(tmp_path / "output", b"")
        (tmp_path / "ordinary").touch()
    finally:
        os.umask(before)
    assert (folders, mode(tmp_path / "output")) == ([tmp_path], mode(tmp_path / "ordinary"))


def test_a_replaced_file_keeps_its_permissions(tmp_path, monkeypatch):
    (path := tmp_path / "output").touch(0o640)
    before = mode(path)
    write_atomically(path, b"new")
    assert (path.read_bytes(), mode(path)) == (b"new", before)
    monkeypatch.setattr(os, "access", lambda checked, _: checked != path)
    with pytest.raises(birl.InputError, match="read-only"):
        write_atomically(path, b"newer")
