"""A copy of the registry in RAYGEST_HOME, so that it outlives the machine that holds the database.

It has a file for each model, which lists each version with the place of its weights.
"""

from collections.abc import Callable, Iterator
from typing import Any

from mlflow import MlflowClient

from raygest import storage

FORMAT = 1


def save(client: MlflowClient) -> None:
    """Adds the registry's versions and aliases to the copy. Nothing is taken out of it."""
    versions = _versions_by_model(client)
    for model in all_pages(client.search_registered_models):
        location = storage.join(_folder(), f"{storage.safe_name(model.name)}.json")
        earlier = _read(location) if storage.is_file(location) else {"versions": {}, "aliases": {}}
        own = versions.get(model.name, {})
        sources = {int(version.version): source for source, version in own.items()}
        entries = {
            source: {"number": int(version.version), "tags": dict(version.tags)}
            for source, version in own.items()
        }
        aliases = {alias: sources[int(number)] for alias, number in model.aliases.items()}
        record = {
            "format": FORMAT,
            "name": model.name,
            "versions": earlier["versions"] | entries,
            "aliases": earlier["aliases"] | aliases,
        }
        if record != earlier:
            storage.write_json(location, record)


def restore(client: MlflowClient) -> int:
    """Registers the copy's versions that the registry lacks, and says how many those were.

    A version keeps its number unless that is taken. An alias that is set stays as it is.
    """
    versions = _versions_by_model(client)
    models = {model.name: model for model in all_pages(client.search_registered_models)}
    count = 0
    for file in storage.list_names(_folder()):
        record = _read(storage.join(_folder(), file))
        name = record["name"]
        model = models.get(name) or client.create_registered_model(name)
        own = versions.get(name, {})
        for source, entry in sorted(record["versions"].items(), key=lambda item: item[1]["number"]):
            if source not in own:
                own[source] = _create_numbered(client, name, source, entry)
                count += 1
        for alias, source in record["aliases"].items():
            if alias not in model.aliases:
                client.set_registered_model_alias(name, alias, own[source].version)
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


def _read(location: str) -> dict[str, Any]:
    return storage.read_json(location, FORMAT, ("name", "versions", "aliases"))
