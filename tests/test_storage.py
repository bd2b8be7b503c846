import pytest
from hypothesis import given
from hypothesis import strategies as st

from raygest import storage
from raygest.errors import InputError


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return str(tmp_path / "files") if request.param == "disk" else request.getfixturevalue("bucket")


def test_files_are_written_listed_read_and_removed(folder):
    for name in ("b/é 1+%20.txt", "a.txt", "a.txt.old"):
        storage.write_bytes(storage.join(folder, name), name.encode())
    assert storage.list_files(folder) == {"a.txt": 5, "a.txt.old": 9, "b/é 1+%20.txt": 14}
    assert storage.read_text(storage.join(folder, "x/../b/é 1+%20.txt")) == "b/é 1+%20.txt"
    assert storage.is_file(storage.join(folder, "a.txt"))
    assert not any(storage.is_file(storage.join(folder, name)) for name in ("a", "b"))
    storage.remove(storage.join(folder, "b"))
    storage.remove(storage.join(folder, "a.txt"))
    assert list(storage.list_files(folder)) == ["a.txt.old"]


def test_a_failed_write_leaves_the_earlier_file(folder):
    storage.write_bytes(location := storage.join(folder, "file"), b"whole")
    with pytest.raises(KeyboardInterrupt), storage.writing(location) as path:
        path.write_bytes(b"ha")
        raise KeyboardInterrupt
    assert storage.list_files(folder) == {"file": 5}


def test_a_missing_file_is_named(folder):
    with (
        pytest.raises(InputError, match=r"gone\.avi: no such file"),
        storage.reading(storage.join(folder, "gone.avi")),
    ):
        pass


def test_a_file_past_the_limit_is_refused(folder):
    storage.write_bytes(location := storage.join(folder, "big"), b"x" * (2 << 20))
    with pytest.raises(InputError, match="larger than the limit of 1 MiB"):
        storage.read_text(location, limit=1 << 20)


@given(st.text(), st.text())
def test_safe_names_are_safe_and_distinct(one, other):
    assert not set(storage.safe_name(one)) & set("/\\.%\0 ")
    assert (storage.safe_name(one) == storage.safe_name(other)) == (one == other)
