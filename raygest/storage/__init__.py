"""Files by location: a local path or an s3:// URI. A write appears whole or not at all."""

from raygest.storage.files import (
    NO_ROOM,
    arrow_filesystem,
    copy,
    is_file,
    list_files,
    list_folders,
    read_bytes,
    reading,
    remove,
    remove_partial,
    sha256,
    write_bytes,
    writing,
)
from raygest.storage.locations import absolute, home, is_s3, join, local_home, safe_name
from raygest.storage.lock import locked
from raygest.storage.records import read_json, read_table, read_text, write_json, write_table
from raygest.storage.s3 import require_reachable

__all__ = [
    "NO_ROOM",
    "absolute",
    "arrow_filesystem",
    "copy",
    "home",
    "is_file",
    "is_s3",
    "join",
    "list_files",
    "list_folders",
    "local_home",
    "locked",
    "read_bytes",
    "read_json",
    "read_table",
    "read_text",
    "reading",
    "remove",
    "remove_partial",
    "require_reachable",
    "safe_name",
    "sha256",
    "write_bytes",
    "write_json",
    "write_table",
    "writing",
]
