"""Searches recipe keys without letting a reported user choose them.

Each outer fold searches on its own training users, refits its winner, and is scored once. One more
search, on all users, chooses the recipe of the final model. A plain search is that last one alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

from raygest.config import Recipe
from raygest.data.folds import Fold, grouped_folds
from raygest.data.provenance import fingerprints_of
from raygest.decoding.modes import require_known
from raygest.distributed.cluster import connected
from raygest.distributed.planning import step_bytes
from raygest.distributed.search import Candidate, Searches, run_searches
from raygest.errors import InputError, RaygestError
from raygest.metrics.scores import TITLES, headline_mode
from raygest.own_code import source_sha256
from raygest.runs.candidates import CandidateScorer
from raygest.runs.display import Display
from raygest.runs.filling import fill_store
from raygest.runs.inputs import prepare, weights_key
from raygest.runs.placing import placement_for
from raygest.runs.searches import SearchFiles
from raygest.runs.study import RunContext, Study, open_study
from raygest.space import Space, read_space
from raygest.text import counted
from raygest.training.job import InitialWeights
from raygest.workflows.louo import train_and_score


@dataclass(frozen=True, kw_only=True)
class Search:
    """What the user asked for beyond a study. The fields are options of `raygest tune`."""

    space: str
    candidates: int = 8
    inner_folds: int = 3
    metric: str | None = None
    grid: bool = False
    plain: bool = False


def tune(study: Study, search: Search, display: Display) -> None:
    """Runs the searches, then a study of their winners."""
    space = read_space(search.space)
    count = len(space.grid()) if search.grid else int(min(search.candidates, space.size))

    def job(recipe: Recipe) -> dict[str, Any]:
        resolved = {"space": space.to_json(), "metric": _metric(search.metric, recipe)}
        own_classes = space.own_classes(recipe)
        code = {"code_sha256": source_sha256(own_classes)} if own_classes else {}
        return {"job": "tune", "search": asdict(search) | resolved} | code

    check = partial(_check, space, search, study.workers)
    with open_study(study, display, job=job, check=check) as context:
        searcher = _Searcher(context, search, space, count)
        display.say(searcher.cost())
        winners = searcher.winners()
        choices = {}
        for fold in [*context.folds, context.everyone]:
            recipe = winners.get(fold, winners[context.everyone])
            choices[fold] = (recipe, searcher.weights_for(recipe))
        records = [partial(searcher.record, candidate) for candidate in searcher.candidates()]
        train_and_score(context, choices, records)


class _Searcher:
    """The searches of one run. Each is named for the fold whose training users it sees."""

    def __init__(self, context: RunContext, search: Search, space: Space, count: int) -> None:
        self._context = context
        self._search = search
        self._space = space
        self._count = count
        self._metric = _metric(search.metric, context.recipe)
        self._scopes = [context.everyone] if search.plain else [*context.folds, context.everyone]
        self._inner_folds = {
            scope.name: grouped_folds(scope.train, search.inner_folds) for scope in self._scopes
        }
        self._files = {name: SearchFiles(context.run, name) for name in self._inner_folds}
        self._candidates = {
            name: {candidate.number: candidate for candidate in files.read_candidates()}
            for name, files in self._files.items()
        }

    @cached_property
    def initial_weights(self) -> dict[str, InitialWeights | None]:
        """Those that candidates can have, by `weights_key`."""
        context = self._context
        others = _other_weights(self._space, context.recipe, context.folds, context.study.workers)
        return {weights_key(context.recipe): context.initial_weights} | others

    def weights_for(self, recipe: Recipe) -> InitialWeights | None:
        if weights_key(recipe) in self.initial_weights:
            return self.initial_weights[weights_key(recipe)]
        return prepare(recipe, self._context.folds, self._context.study.workers)

    def cost(self) -> str:
        searches = counted(len(self._scopes), "search", "searches")
        refits = len(self._context.folds) * self._context.study.repeats
        if self._search.plain:
            remark = "The scores will be selection scores."
        else:
            remark = "--plain runs one search only."
        return (
            f"Cost: {searches} of {counted(self._count, 'candidate')} for {self._metric}, "
            f"{self._trainings()} trainings at most, "
            f"then {refits} to score the winners. {remark}"
        )

    def winners(self) -> dict[Fold, Recipe]:
        """The recipe that each search chose. It runs them, unless an earlier attempt did."""
        unfinished = [scope for scope in self._scopes if not self._files[scope.name].has_winner()]
        if unfinished:  # A winner stays, as a model may have been trained with it.
            self._context.display.stage("Starting Ray")
            with connected(self._space.own_classes(self._context.recipe)):
                self._run([scope.name for scope in unfinished])
            for scope in unfinished:
                self._write_winner(scope)
        return {scope: self._files[scope.name].read_winner() for scope in self._scopes}

    def candidates(self) -> Iterator[Candidate]:
        for by_number in self._candidates.values():
            yield from by_number.values()

    def record(self, candidate: Candidate) -> None:
        name = f"search {candidate.search}, candidate {candidate.number}"
        run = self._context.recorder.child(name, {"search": candidate.search, **candidate.settings})
        run.log_curves({f"selection/{self._metric}": list(enumerate(candidate.scores, 1))})
        run.end("FAILED" if candidate.error else "FINISHED")

    def _trainings(self) -> int:
        return self._count * sum(map(len, self._inner_folds.values()))

    def _run(self, names: Sequence[str]) -> None:
        context = self._context
        at_once = self._count if self._search.plain or self._search.grid else 1
        scorer = self._scorer(trials=len(self._scopes) * at_once)
        searches = Searches(
            space=self._space,
            inner_folds={name: len(self._inner_folds[name]) for name in names},
            candidates=self._count,
            at_once=at_once,
            preset={name: self._preset(name) for name in names},
            prunes=not self._search.grid,
            seed=context.recipe.seed,
        )
        context.display.stage("Searching", self._count * sum(searches.inner_folds.values()))
        run_searches(
            searches,
            evaluate=partial(_scores, scorer, self._inner_folds, self._metric),
            placement=scorer.placement,
            scratch=context.run.path("ray"),
            watch=self._watch,
        )

    def _scorer(self, trials: int) -> CandidateScorer:
        context = self._context
        recipe = context.recipe
        workers = context.study.workers
        recordings = context.dataset.annotated
        placement = placement_for(
            [_largest(self._space.extremes(recipe))] * trials,
            recordings,
            workers=workers,
            root=context.run.location,
            display=context.display,
        )
        return CandidateScorer(
            recipe=recipe,
            initial_weights=self.initial_weights,
            stored=fill_store(recordings, recipe, context.initial_weights, context.display),
            placement=placement,
            folder=context.run.path("search", "trials"),
        )

    def _preset(self, name: str) -> list[dict[str, Any]]:
        if self._search.grid:
            return self._space.grid()
        return [candidate.settings for candidate in self._candidates[name].values()]

    def _watch(self, candidate: Candidate, has_ended: bool) -> None:
        known = self._candidates[candidate.search]
        known[candidate.number] = candidate
        self._files[candidate.search].write_candidates(known.values())
        display = self._context.display
        title = f"{candidate.search}/{candidate.number}"
        if not has_ended:
            display.progress(len(candidate.scores), title)
            return
        display.progress(len(self._inner_folds[candidate.search]), title)
        self._context.recorder.soon(title, partial(self.record, candidate))
        if candidate.error:
            display.say(f"Candidate {title} lost: {candidate.error}")

    def _write_winner(self, scope: Fold) -> None:
        candidates = list(self._candidates[scope.name].values())
        folds = len(self._inner_folds[scope.name])
        finished = [each for each in candidates if not each.error and len(each.scores) == folds]
        if not finished:
            raise RaygestError(
                f"no candidate for {scope.name} finished; the first: {candidates[0].error}"
            )
        best = max(finished, key=lambda candidate: candidate.scores[-1])
        recipe = self._context.recipe
        seen = sorted(set(recipe.chosen_on).union(*map(fingerprints_of, scope.train)))
        self._files[scope.name].write_winner(recipe.updated({**best.settings, "chosen_on": seen}))
        settings = ", ".join(f"{key}={value}" for key, value in best.settings.items())
        self._context.display.say(f"Winner for {scope.name}: {settings}")


def _check(
    space: Space, search: Search, workers: int, recipe: Recipe, folds: Sequence[Fold]
) -> None:
    """Finds what would otherwise only come to light once GPUs are taken."""
    for fold in folds:
        users = {recording.user for recording in fold.train}
        if len(users) < 2 and not search.plain:
            raise InputError(
                f"fold {fold.name} trains on one user, which a search cannot split; try --plain"
            )
    for variant in space.extremes(recipe):
        if (variant.network, variant.temporal) != (recipe.network, recipe.temporal):
            require_known(variant, space.location)
    _other_weights(space, recipe, folds, workers)


def _other_weights(
    space: Space, recipe: Recipe, folds: Sequence[Fold], workers: int
) -> dict[str, InitialWeights | None]:
    """The initial weights of the space's variants, but for the recipe's own."""
    variants = {weights_key(variant): variant for variant in space.extremes(recipe)}
    del variants[weights_key(recipe)]
    return {key: prepare(variant, folds, workers) for key, variant in variants.items()}


def _scores(
    scorer: CandidateScorer,
    inner_folds: Mapping[str, list[Fold]],
    metric: str,
    search: str,
    settings: dict[str, Any],
) -> Iterator[float]:
    return (scores[metric] for scores in scorer.scores(inner_folds[search], settings))


def _metric(written: str | None, recipe: Recipe) -> str:
    """`--metric` as MODE/METRIC."""
    mode, _, metric = (written or "accuracy").replace(".", "/").rpartition("/")
    mode = mode or headline_mode(recipe.modes)
    if mode not in recipe.modes or metric not in TITLES:
        raise InputError(
            f"--metric {written}: expected one of {', '.join(recipe.modes)}, '/', "
            f"and one of {', '.join(TITLES)}; --set modes=... scores other modes"
        )
    return f"{mode}/{metric}"


def _largest(recipes: Sequence[Recipe]) -> Recipe:
    """A recipe that needs as much memory as any combination of these."""
    keys = ("size", "batch_size", "width")
    largest = {key: max(getattr(recipe, key) for recipe in recipes) for key in keys}
    variants = [recipe.model_copy(update=largest) for recipe in recipes]
    return max(variants, key=partial(step_bytes, workers=1))
