"""The MLflow model registry: versions, aliases and their scores."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mlflow.artifacts import download_artifacts
from mlflow.exceptions import MlflowException

from raygest import storage
from raygest.errors import InputError, RaygestError, one_line, without_passwords
from raygest.tracking.pyfunc import DATA
from raygest.tracking.runs import Run, connect, shown_uri, tracking_uri

CHAMPION = "champion"
NAME = r"\w[\w.-]{0,199}"
MODEL_URI = re.compile(r"models:/(?P<name>[^/@]+)(?:@(?P<alias>[^/]+)|/(?P<version>\d+|latest))")
SCORE = "score/"


def check_name(name: str) -> None:
    if not re.fullmatch(NAME, name):
        raise InputError(f"{name!r}: a model's name takes letters, digits, '_', '.' and '-' only")


def register(
    name: str,
    run: Run,
    tags: Mapping[str, Any],
    scores: Mapping[str, float],
    alias: str | None = None,
) -> str:
    """Makes a run's model a version, unless it is one already, and returns its URI. The first gets `@champion`."""
    client = run.client
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    versions = [v for v in client.search_model_versions(f"run_id = '{run.id}'") if v.name == name]
    tags = {
        key: str(value)
        for key, value in {**tags, **{SCORE + key: value for key, value in scores.items()}}.items()
    }
    version = (
        versions[0]
        if versions
        else client.create_model_version(name, f"{run.artifact_uri}/model", run.id, tags)
    )
    if (
        alias is None
        and int(version.version) == 1
        and CHAMPION not in client.get_registered_model(name).aliases
    ):
        alias = CHAMPION
    if alias:
        client.set_registered_model_alias(name, alias, version.version)
    return f"models:/{name}/{version.version}"


def resolve(uri: str) -> Any:
    """The version that `models:/name@alias`, `models:/name/3` or `models:/name/latest` stands for."""
    if not (match := MODEL_URI.fullmatch(uri)):
        raise InputError(f"{uri}: expected models:/NAME@ALIAS or models:/NAME/VERSION")
    with _explained(uri):
        client = connect()
        if match["alias"]:
            return client.get_model_version_by_alias(match["name"], match["alias"])
        latest = client.get_registered_model(match["name"]).latest_versions
        number = (
            max((int(v.version) for v in latest), default=1)
            if match["version"] == "latest"
            else match["version"]
        )
        return client.get_model_version(match["name"], str(number))


def download(version: Any, into: str) -> str:
    """Fetches a version's weights and settings, and nothing else that lies beside them. Returns their folder."""
    with _explained(f"models:/{version.name}/{version.version}"):
        location = connect().get_model_version_download_uri(version.name, version.version)
        return str(
            download_artifacts(f"{location}/{DATA}", dst_path=into, tracking_uri=tracking_uri())
        )


def set_alias(name: str, alias: str, version: int) -> None:
    with _explained(f"models:/{name}/{version}"):
        connect().set_registered_model_alias(name, alias, str(version))


def link_evaluation(version: Any, run: Run) -> None:
    run.client.set_model_version_tag(version.name, version.version, f"evaluation/{run.id}", run.id)


def list_versions(name: str | None) -> list[dict[str, Any]]:
    with _explained(name or "the registry"):
        client = connect()
        models = (
            [client.get_registered_model(name)]
            if name
            else list(_pages(client.search_registered_models))
        )
        aliases = {model.name: model.aliases for model in models}
        versions = [
            version for version in _pages(client.search_model_versions) if version.name in aliases
        ]
    rows = []
    for version in sorted(versions, key=lambda version: (version.name, int(version.version))):
        scores: dict[str, dict[str, float]] = {}
        for key, value in version.tags.items():
            if key.startswith(SCORE):
                _, mode, metric = key.split("/")
                scores.setdefault(mode, {})[metric] = float(value)
        held = sorted(
            alias
            for alias, number in aliases[version.name].items()
            if int(number) == int(version.version)
        )
        rows.append(
            {
                "name": version.name,
                "version": int(version.version),
                "aliases": held,
                "scores": scores,
                "scored_on": version.tags.get("scored_on", ""),
                "run_id": version.run_id,
            }
        )
    return rows


def fold_alias(fold: str, repeat: int) -> str:
    return f"fold-{storage.safe_name(fold)}" + f"-repeat-{repeat}" * (repeat > 0)


def _pages(search: Callable[..., Any]) -> Iterator[Any]:
    page = search()
    yield from page
    while page.token:
        yield from (page := search(page_token=page.token))


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            cause = error.message.removeprefix(f"{error.error_code}: ").rstrip(".")
            raise InputError(
                f"{what}: {cause}; `raygest models` lists those in {shown_uri()}"
            ) from None
        raise RaygestError(
            f"{what}: MLflow at {shown_uri()} did not answer ({error.error_code})"
        ) from None
    except Exception as error:
        raise RaygestError(
            f"{what}: MLflow at {shown_uri()} failed ({without_passwords(one_line(error))})"
        ) from None
