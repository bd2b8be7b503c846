"""A copy of the registry in RAYGEST_HOME, so that it outlives the machine that holds the database.

It has a file for each model, which lists each version with the place of its weights. Several
machines may share it: each remembers the files as it last saw them, and so knows what is new.
"""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any

from mlflow import MlflowClient

from raygest import storage

FORMAT = 1


def save(client: MlflowClient) -> None:
    """Adds the registry's versions and aliases to the copy. Nothing is taken out of it."""
    versions = _versions_by_model(client)
    for model in all_pages(client.search_registered_models):
        file = f"{storage.safe_name(model.name)}.json"
        earlier = _read(_folder(), file)
        entries = dict(earlier["versions"])
        sources = {}
        for source, version in versions.get(model.name, {}).items():
            lasting = _in_bucket(source, entries)
            sources[int(version.version)] = lasting
            entries.setdefault(lasting, {"number": int(version.version), "tags": version.tags})
        aliases = {alias: sources[int(number)] for alias, number in model.aliases.items()}
        record = earlier | {"name": model.name, "versions": entries}
        record["aliases"] = earlier["aliases"] | aliases
        if record != earlier:
            storage.write_json(storage.join(_folder(), file), record)
        storage.write_json(storage.join(_seen_folder(), file), record)


def restore(client: MlflowClient, *, only_news: bool = False) -> int:
    """Registers the copy's versions that the registry lacks, and says how many those were.

    A version keeps its number unless that is taken. With `only_news`, what was deleted or moved
    here since this machine last saw the copy stays so.
    """
    versions = _versions_by_model(client)
    models = {model.name for model in all_pages(client.search_registered_models)}
    count = 0
    for file in storage.list_names(_folder()):
        record = _read(_folder(), file)
        seen = _read(_seen_folder(), file) if only_news else _empty()
        if record == seen:
            continue
        name = record["name"]
        if name not in models:
            client.create_registered_model(name)
        own = {_lasting_place(source): each for source, each in versions.get(name, {}).items()}
        for source, entry in sorted(record["versions"].items(), key=lambda item: item[1]["number"]):
            if source not in own and source not in seen["versions"]:
                own[source] = _create_numbered(client, name, source, entry)
                count += 1
        for alias, source in record["aliases"].items():
            if source in own and source != seen["aliases"].get(alias):
                client.set_registered_model_alias(name, alias, own[source].version)
        if only_news:
            storage.write_json(storage.join(_seen_folder(), file), record)
    return count


def all_pages(search: Callable[..., Any]) -> Iterator[Any]:
    """The results on every page of an MLflow search."""
    page = search()
    yield from page
    while page.token:
        page = search(page_token=page.token)
        yield from page


def _create_numbered(client: MlflowClient, name: str, source: str, entry: dict[str, Any]) -> Any:
    """MLflow numbers versions itself, so the numbers of deleted ones are used up first."""
    while True:
        version = client.create_model_version(name, source, tags=entry["tags"])
        if int(version.version) >= entry["number"]:
            return version
        client.delete_model_version(name, version.version)


def _versions_by_model(client: MlflowClient) -> dict[str, dict[str, Any]]:
    """Each model's versions, by the place of their weights."""
    versions: dict[str, dict[str, Any]] = {}
    for version in all_pages(client.search_model_versions):
        versions.setdefault(version.name, {})[version.source] = version
    return versions


def _folder() -> str:
    return storage.join(storage.home(), "registry")


def _seen_folder() -> str:
    return str(storage.local_home() / "registry-seen" / storage.safe_name(storage.home()))


def _lasting_place(source: str) -> str:
    """Where the copy has a version's weights. Those on this machine's disk would go with it."""
    if not source.startswith("/"):
        return source
    return storage.join(_folder(), "weights", hashlib.sha256(source.encode()).hexdigest()[:16])


def _in_bucket(source: str, saved: dict[str, Any]) -> str:
    """A version's `_lasting_place`, which is filled unless it was saved before."""
    place = _lasting_place(source)
    if place != source and place not in saved:
        for name in storage.list_files(source):
            storage.copy(storage.join(source, name), storage.join(place, name))
    return place


def _read(folder: str, file: str) -> dict[str, Any]:
    location = storage.join(folder, file)
    if not storage.is_file(location):
        return _empty()
    return storage.read_json(location, FORMAT, ("name", "versions", "aliases"))


def _empty() -> dict[str, Any]:
    return {"format": FORMAT, "versions": {}, "aliases": {}}
