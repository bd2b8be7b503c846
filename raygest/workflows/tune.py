"""Searches recipe keys without letting a reported user choose them.

Each outer fold searches on its own training users, refits its winner, and is scored once. One more search, on
all users, chooses the recipe of the final model. A plain search is that last one alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from raygest import storage
from raygest.config import Recipe, load_recipe
from raygest.data.folds import Fold, grouped_folds
from raygest.data.provenance import fingerprints_of
from raygest.distributed.cluster import connected
from raygest.distributed.search import Candidate, Searches, run_searches
from raygest.errors import InputError, RaygestError
from raygest.metrics.scores import TITLES, headline_mode
from raygest.runs.candidates import CandidateScorer
from raygest.runs.display import Display
from raygest.runs.folds import placement_for
from raygest.runs.inputs import fill_store, prepare, read_inputs
from raygest.space import Space, read_space
from raygest.training.job import InitialWeights
from raygest.workflows.louo import RunContext, Study, complete, open_study

FORMAT = 1


@dataclass(frozen=True)
class Search:
    """What the user asked for, beyond a study."""

    space: str
    candidates: int = 8
    inner_folds: int = 3
    metric: str | None = None
    grid: bool = False
    plain: bool = False


def tune(study: Study, search: Search, display: Display) -> None:
    space = read_space(search.space)
    count = len(space.grid()) if search.grid else int(min(search.candidates, space.size))
    inputs = read_inputs(study.data, study.recipe, study.settings, display)
    metric = _metric(search.metric, inputs.recipe)
    job = {"job": "tune", "search": asdict(search) | {"space": space.to_json(), "metric": metric}}
    with open_study(
        study, display, job, inputs, partial(_check, space, search, study.workers)
    ) as opened:
        scopes = [opened.everyone] if search.plain else [*opened.folds, opened.everyone]
        inner = {scope.name: grouped_folds(scope.train, search.inner_folds) for scope in scopes}
        trainings = count * sum(map(len, inner.values()))
        display.say(
            f"Cost: {len(scopes)} search{'es' * (len(scopes) > 1)} of {count} candidates, "
            f"{trainings} trainings at most, then {len(opened.folds) * study.repeats} to score the winners. "
            + (
                "The scores will be selection scores."
                if search.plain
                else "--plain runs one search only."
            )
        )
        if not all(storage.is_file(_winner_file(opened, scope)) for scope in scopes):
            _choose(opened, search, space, count, metric, scopes, inner)
        winners = {scope: load_recipe(_winner_file(opened, scope)) for scope in scopes}
        recipes = {
            fold: winners.get(fold) or winners[opened.everyone]
            for fold in [*opened.folds, opened.everyone]
        }
        candidates = [
            candidate for scope in scopes for candidate in _read_candidates(opened, scope.name)
        ]
        complete(
            opened,
            {
                fold: (recipe, prepare(recipe, [fold], study.workers))
                for fold, recipe in recipes.items()
            },
            [partial(_record, opened, metric, candidate) for candidate in candidates],
        )


def _check(
    space: Space, search: Search, workers: int, recipe: Recipe, folds: Sequence[Fold]
) -> None:
    """What would otherwise only come to light once GPUs are taken."""
    for fold in () if search.plain else folds:
        if len({recording.user for recording in fold.train}) < 2:
            raise InputError(
                f"fold {fold.name} trains on one user, which a search cannot split; try --plain"
            )
    _other_starts(space, recipe, folds, workers)


def _other_starts(
    space: Space, recipe: Recipe, folds: Sequence[Fold], workers: int
) -> dict[str, InitialWeights | None]:
    others = {other.init: other for other in space.extremes(recipe) if other.init != recipe.init}
    return {init: prepare(other, folds, workers) for init, other in others.items()}


def _choose(
    opened: RunContext,
    search: Search,
    space: Space,
    count: int,
    metric: str,
    scopes: Sequence[Fold],
    inner: Mapping[str, list[Fold]],
) -> None:
    """Runs the searches, and writes each one's winner as a recipe."""
    recipe, display, run = opened.inputs.recipe, opened.display, opened.run
    known = {name: {c.number: c for c in _read_candidates(opened, name)} for name in inner}
    preset = {
        name: space.grid() if search.grid else [c.settings for c in known[name].values()]
        for name in inner
    }

    def watch(candidate: Candidate, ended: bool) -> None:
        known[candidate.search][candidate.number] = candidate
        listed = [asdict(c) for c in known[candidate.search].values()]
        storage.write_json(
            _candidates_file(opened, candidate.search), {"format": FORMAT, "candidates": listed}
        )
        title = f"{candidate.search}/{candidate.number}"
        display.progress(len(inner[candidate.search]) if ended else len(candidate.scores), title)
        if ended:
            opened.recorder.soon(title, partial(_record, opened, metric, candidate))
            if candidate.error:
                display.say(f"Candidate {title} lost: {candidate.error}")

    workers, recordings = opened.study.workers, opened.everyone.train
    starts = {recipe.init: opened.start} | _other_starts(space, recipe, opened.folds, workers)
    display.stage("Starting Ray")
    with connected():
        side_by_side = count if search.plain or search.grid else 1
        largest = [_largest(space.extremes(recipe))] * len(scopes) * side_by_side
        placement = placement_for(largest, recordings, workers, run.location, display)
        scorer = CandidateScorer(
            recipe,
            starts,
            fill_store(recordings, recipe, display),
            placement,
            run.path("search", "trials"),
        )
        sizes = {name: len(folds) for name, folds in inner.items()}
        display.stage("Searching", count * sum(sizes.values()))
        searches = Searches(space, sizes, count, side_by_side, preset, not search.grid, recipe.seed)
        run_searches(
            searches,
            partial(_scores, scorer, inner, metric),
            placement.trials,
            run.path("ray"),
            watch,
        )

    for scope in scopes:
        candidates = list(known[scope.name].values())
        finished = [c for c in candidates if not c.error and len(c.scores) == sizes[scope.name]]
        if not finished:
            raise RaygestError(
                f"no candidate for {scope.name} finished; the first: {candidates[0].error}"
            )
        best = max(finished, key=lambda candidate: candidate.scores[-1])
        seen = sorted(set(recipe.chosen_on).union(*map(fingerprints_of, scope.train)))
        winner = recipe.updated({**best.settings, "chosen_on": seen})
        storage.write_bytes(_winner_file(opened, scope), winner.to_toml().encode())
        display.say(
            f"Winner for {scope.name}: {', '.join(f'{key}={value}' for key, value in best.settings.items())}"
        )


def _scores(
    scorer: CandidateScorer,
    inner: Mapping[str, list[Fold]],
    metric: str,
    name: str,
    settings: dict[str, Any],
) -> Iterator[float]:
    return (scores[metric] for scores in scorer.scores(inner[name], settings))


def _record(opened: RunContext, metric: str, candidate: Candidate) -> None:
    params = {"search": candidate.search, **candidate.settings}
    run = opened.recorder.child(f"search {candidate.search}, candidate {candidate.number}", params)
    run.log_curves({f"selection/{metric}": list(enumerate(candidate.scores, 1))})
    run.end("FAILED" if candidate.error else "FINISHED")


def _metric(written: str | None, recipe: Recipe) -> str:
    mode, _, metric = (written or "accuracy").replace(".", "/").rpartition("/")
    mode = mode or headline_mode(recipe.modes)
    if mode not in recipe.modes or metric not in TITLES:
        raise InputError(
            f"--metric {written}: expected one of {', '.join(recipe.modes)}, '/', and one of {', '.join(TITLES)}"
        )
    return f"{mode}/{metric}"


def _largest(recipes: Sequence[Recipe]) -> Recipe:
    keys = {
        key: max(getattr(recipe, key) for recipe in recipes)
        for key in ("size", "batch_size", "width")
    }
    return recipes[0].model_copy(update=keys)


def _winner_file(opened: RunContext, scope: Fold) -> str:
    return opened.run.path("winners", f"{storage.safe_name(scope.name)}.toml")


def _candidates_file(opened: RunContext, name: str) -> str:
    return opened.run.path("search", f"{storage.safe_name(name)}.json")


def _read_candidates(opened: RunContext, name: str) -> list[Candidate]:
    location = _candidates_file(opened, name)
    return (
        [Candidate(**c) for c in storage.read_json(location, FORMAT)["candidates"]]
        if storage.is_file(location)
        else []
    )
