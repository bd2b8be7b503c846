"""Which videos DATA holds, whose they are and where their annotations lie.

No video is opened here.
"""

from collections.abc import Iterable
from pathlib import PurePath

from raygest import storage
from raygest.data.annotations.matching import VIDEO_SUFFIXES
from raygest.data.entries import Catalog, CatalogEntry, names_of, printable, visible_files
from raygest.data.layouts import Folder, from_cholec80, from_jigsaws, from_ms_tcn
from raygest.data.manifest import read_manifest
from raygest.errors import InputError
from raygest.text import examples

MAX_VIDEOS = 100_000
MANIFESTS = ("manifest.csv", "manifest.xlsx")


def read_catalog(data: str, camera: str, *, with_kinematics: bool = False) -> Catalog:
    """Lists the videos of DATA.

    DATA is a manifest, or a folder: with a `manifest.csv`, in a known layout, or of bare videos.
    """
    data = storage.absolute(data)
    storage.require_reachable(data)
    if storage.is_file(data):
        catalog = read_manifest(data)
    else:
        catalog = _from_folder(data, camera, with_kinematics)
    if not catalog.entries and not catalog.problems:
        exists = storage.is_file(data) or storage.list_files(data)
        cause = "no videos found" if exists else "no such file or folder"
        raise InputError(
            f"{data}: {cause}; expected a manifest, or a folder of JIGSAWS, Cholec80 or MS-TCN"
        )
    if len(catalog.entries) > MAX_VIDEOS:
        raise InputError(f"{data}: more than the limit of {MAX_VIDEOS:,} videos")
    return catalog


def _from_folder(location: str, camera: str, with_kinematics: bool) -> Catalog:
    paths = visible_files(location)
    video_paths = [path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES]
    manifests = [path for path in map(PurePath, MANIFESTS) if path in paths]
    if manifests:
        catalog = read_manifest(storage.join(location, str(manifests[0])))
        listed = {entry.video for entry in catalog.entries}
        unlisted = [path for path in video_paths if storage.join(location, str(path)) not in listed]
        catalog.notes += _not_used(location, manifests[1:] + unlisted)
        return catalog
    garbled = [path for path in video_paths if printable(path) != str(path)]
    folder = Folder(location, [path for path in paths if path not in garbled])
    catalog = (
        from_jigsaws(folder, camera, with_kinematics)
        or from_ms_tcn(folder)
        or from_cholec80(folder)
        or _bare_videos(folder)
    )
    for path in garbled:
        catalog.problems.append(f"{location}/{printable(path)}: the name is not UTF-8; rename it")
    used = {*garbled, *folder.used}
    used_folders = {parent for path in used for parent in path.parents}
    unused = [_outermost(path, used_folders) for path in paths if path not in used]
    catalog.notes += _not_used(location, unused)
    return catalog


def _bare_videos(folder: Folder) -> Catalog:
    videos = folder.take_videos()
    named = zip(names_of(videos), videos, strict=True)
    entries = [CatalogEntry(name, video, None, user="") for name, video in named]
    return Catalog(entries, layout="videos")


def _outermost(path: PurePath, used_folders: set[PurePath]) -> PurePath:
    """The largest folder around an unused file that holds no used one, or else the file."""
    around = [folder for folder in path.parents[:-1] if folder not in used_folders]
    return around[-1] if around else path


def _not_used(folder: str, paths: Iterable[PurePath]) -> list[str]:
    names = list(dict.fromkeys(map(printable, paths)))
    return [f"{folder}: not used: {examples(names, most=6)}"] if names else []
