"""The MLflow model registry: versions, aliases and their scores."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mlflow.artifacts import download_artifacts
from mlflow.exceptions import MlflowException

from raygest import storage
from raygest.errors import InputError, RaygestError
from raygest.metrics.scores import TITLES
from raygest.tracking import backup
from raygest.tracking.connection import cause_of, connect, needs_backup, shown_uri, tracking_uri
from raygest.tracking.pyfunc import DATA
from raygest.tracking.runs import KEY, Run

CHAMPION = "champion"
NAME = r"\w[\w.-]{0,199}"
MODEL_URI = re.compile(r"models:/(?P<name>[^/@]+)(?:@(?P<alias>[^/]+)|/(?P<version>\d+|latest))")
SCORE = "score/"
NUMBER = re.compile(r"\d+(\.\d+)?(e-\d+)?")
NOT_THERE = ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE")


def check_name(name: str) -> None:
    """Raises an InputError unless a model can be registered under this name."""
    if not re.fullmatch(NAME, name):
        raise InputError(f"{name!r}: a model's name takes letters, digits, '_', '.' and '-' only")


def register(
    name: str,
    run: Run,
    tags: Mapping[str, Any],
    scores: Mapping[str, float],
    alias: str | None = None,
) -> str:
    """Registers a run's model as a version, unless it is one already, and returns its URI.

    A model's first version gets the alias `champion`, unless another alias is given.
    """
    client = run.client
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise

    # A version that was restored from the backup knows its run only by the key.
    filters = (f"run_id = '{run.id}'", f"tags.`{KEY}` = '{run.key}'")
    versions_of_run = [found for each in filters for found in client.search_model_versions(each)]
    existing = [version for version in versions_of_run if version.name == name]
    if existing:
        version = existing[0]
    else:
        version_tags = {key: str(value) for key, value in tags.items()} | {KEY: run.key}
        version_tags |= {SCORE + key: str(value) for key, value in scores.items()}
        version = client.create_model_version(
            name, source=f"{run.artifact_uri}/model", run_id=run.id, tags=version_tags
        )

    if alias is None and int(version.version) == 1:
        has_champion = CHAMPION in client.get_registered_model(name).aliases
        if not has_champion:
            alias = CHAMPION
    if alias:
        client.set_registered_model_alias(name, alias, version.version)
    return f"models:/{name}/{version.version}"


def back_up() -> None:
    """Brings the registry's copy in the bucket up to date, if it needs one."""
    if needs_backup():
        backup.save(connect())


def catch_up() -> None:
    """Takes in what other machines have added to that copy."""
    if needs_backup():
        backup.restore(connect(), only_news=True)


def restore() -> int:
    """Registers the versions in RAYGEST_HOME's copy that are missing, and says how many."""
    with _explained("the registry"):
        return backup.restore(connect())


def resolve(uri: str) -> Any:
    """The version that `models:/name@alias`, `models:/name/3` or `models:/name/latest` names."""
    match = MODEL_URI.fullmatch(uri)
    if not match:
        raise InputError(f"{uri}: expected models:/NAME@ALIAS or models:/NAME/VERSION")
    with _explained(uri):
        catch_up()
        client = connect()
        if match["alias"]:
            return client.get_model_version_by_alias(match["name"], match["alias"])
        latest_versions = client.get_registered_model(match["name"]).latest_versions
        number = match["version"]
        if number == "latest":
            number = str(max((int(version.version) for version in latest_versions), default=1))
        return client.get_model_version(match["name"], number)


def download(version: Any, into: str) -> str:
    """Fetches a version's weights and settings, and returns their folder.

    Nothing else that lies beside them is fetched.
    """
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    with _explained(f"models:/{version.name}/{version.version}"):
        location = connect().get_model_version_download_uri(version.name, version.version)
        folder = download_artifacts(
            f"{location}/{DATA}", dst_path=into, tracking_uri=tracking_uri()
        )
        return str(folder)


def set_alias(name: str, alias: str, version: int) -> None:
    """Points a model's alias at one of its versions."""
    with _explained(f"models:/{name}/{version}"):
        catch_up()
        connect().set_registered_model_alias(name, alias, str(version))
        back_up()


def link_evaluation(version: Any, run: Run) -> None:
    """Tags a version with the run that evaluated it."""
    run.client.set_model_version_tag(version.name, version.version, f"evaluation/{run.id}", run.id)


def list_versions(name: str | None) -> list[dict[str, Any]]:
    """The versions of one model, or of all, in order, each with its aliases and scores."""
    with _explained(name or "the registry"):
        catch_up()
        client = connect()
        if name:
            models = [client.get_registered_model(name)]
        else:
            models = list(backup.all_pages(client.search_registered_models))
        aliases_of_model = {model.name: model.aliases for model in models}
        all_versions = backup.all_pages(client.search_model_versions)
        versions = [version for version in all_versions if version.name in aliases_of_model]
    versions.sort(key=lambda version: (version.name, int(version.version)))
    return [_describe(version, aliases_of_model[version.name]) for version in versions]


def fold_alias(fold: str, repeat: int) -> str:
    """The alias of a fold's model, such as `fold-B` or `fold-B-repeat-1`."""
    alias = f"fold-{storage.safe_name(fold)}"
    if repeat > 0:
        alias += f"-repeat-{repeat}"
    return alias


def _describe(version: Any, aliases: Mapping[str, Any]) -> dict[str, Any]:
    """A row of `list_versions`. `aliases` maps each alias of the model to a version's number."""
    scores: dict[str, dict[str, float]] = {}
    for key, value in version.tags.items():
        mode, _, metric = key.removeprefix(SCORE).partition("/")
        # Other programs' models have tags of their own.
        if key.startswith(SCORE) and metric in TITLES and NUMBER.fullmatch(value):
            scores.setdefault(mode, {})[metric] = float(value)
    number = int(version.version)
    own_aliases = [alias for alias, target in aliases.items() if int(target) == number]
    return {
        "name": version.name,
        "version": number,
        "aliases": sorted(own_aliases),
        "scores": scores,
        "scored_on": version.tags.get("scored_on", ""),
        "selection_score": "selection score" in version.tags.get("scored_on", ""),
        "run_id": version.run_id,
    }


@contextmanager
def _explained(what: str) -> Iterator[None]:
    """Turns MLflow's failures into errors that name what was asked for, and where."""
    try:
        yield
    except RaygestError:
        raise
    except Exception as error:
        place = shown_uri(of_registry=True)
        if isinstance(error, MlflowException) and error.error_code in NOT_THERE:
            cause = error.message.removeprefix(f"{error.error_code}: ").rstrip(".")
            raise InputError(f"{what}: {cause}; `raygest models` lists those in {place}") from None
        raise RaygestError(f"{what}: MLflow at {place} failed: {cause_of(error)}") from None
