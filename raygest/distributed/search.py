"""Several independent searches in one Ray Tune run: Optuna proposes candidates and ASHA stops the weak ones."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import optuna
import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler
from ray.tune.search import Searcher

from raygest import storage
from raygest.distributed.train import Crashed
from raygest.distributed.tune import DRIVER_RESOURCES, StopOnFatal, fatal, run_config
from raygest.errors import RaygestError, RecipeError, one_line
from raygest.space import Range, Space, is_whole

RANDOM_STARTS = 4
MOST_DRAWS = 30  # For a candidate that has not been tried yet.
LOST = -1.0  # Below every real score, so that Optuna steers away.
DRIVER_BYTES = 3 << 29

Settings = dict[str, Any]


@dataclass
class Candidate:
    search: str
    number: int
    settings: Settings
    scores: list[float] = field(default_factory=list)  # The mean after each of its inner folds.
    error: str = ""


@dataclass(frozen=True)
class Searches:
    space: Space
    inner_folds: Mapping[str, int]  # By the name of each search.
    candidates: int  # For each search, as are the next two.
    at_once: int
    preset: Mapping[
        str, Sequence[Settings]
    ]  # What comes first: a grid, or an earlier attempt's candidates.
    prunes: bool
    seed: int


def run_searches(
    searches: Searches,
    evaluate: Callable[[str, Settings], Iterator[float]],
    trials_at_once: int,
    scratch: str,
    watch: Callable[[Candidate, bool], None],
) -> None:
    """`evaluate` runs in a trial. `watch` is told of a candidate when it starts, scores and, with True, ends."""
    scheduler = _AshaForEach(searches.inner_folds) if searches.prunes else FIFOScheduler()
    stopper = StopOnFatal()
    results = tune.Tuner(
        tune.with_resources(tune.with_parameters(_trial, evaluate=evaluate), DRIVER_RESOURCES),
        tune_config=tune.TuneConfig(
            search_alg=_OptunaForEach(searches, trials_at_once, watch),
            scheduler=scheduler,
            num_samples=-1,
            reuse_actors=True,
        ),
        run_config=run_config(scratch, stop=stopper),
    ).fit()
    storage.remove(scratch)
    stopper.raise_error()
    if results.errors:
        raise RaygestError(
            f"a trial of the search was lost ({one_line(results.errors[0])}); repeat the command"
        )


def as_trainable(evaluate: Callable[[Settings], Iterator[dict[str, float]]]) -> Callable[..., None]:
    """For users' own Tuners. Its trials hold no CPU, which is left for their workers, but do count their memory."""

    def trainable(
        config: Settings, evaluate: Callable[[Settings], Iterator[dict[str, float]]]
    ) -> None:
        for metrics in evaluate(config):
            tune.report(metrics)

    return tune.with_resources(
        tune.with_parameters(trainable, evaluate=evaluate), {"cpu": 0, "memory": DRIVER_BYTES}
    )


def ensure_ray() -> None:
    if not ray.is_initialized():
        ray.init()


def _trial(config: dict[str, Any], evaluate: Callable[[str, Settings], Iterator[float]]) -> None:
    done = 0
    try:
        for done, score in enumerate(evaluate(config["search"], config["settings"]), 1):
            tune.report({"score": score, "inner_fold": done, "error": ""})
    except (RecipeError, Crashed) as error:
        tune.report({"score": LOST, "inner_fold": done, "error": str(error)})
    except (
        RaygestError
    ) as error:  # An outage says nothing about the candidate, so must not decide the search.
        tune.report({"score": LOST, "inner_fold": done, "error": str(error), **fatal(error)})


class _OptunaForEach(Searcher):
    """A study for each search. One that runs a candidate at a time does not depend on timing, so repeats exactly."""

    def __init__(
        self, searches: Searches, most: int, watch: Callable[[Candidate, bool], None]
    ) -> None:
        super().__init__(metric="score", mode="max")
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._searches, self._most, self._watch = searches, most, watch
        self._studies = {
            name: optuna.create_study(direction="maximize") for name in searches.inner_folds
        }
        self._asked: dict[str, list[Settings]] = {name: [] for name in self._studies}
        self._running: dict[str, tuple[Candidate, optuna.Trial]] = {}
        self._distributions = {
            key: _distribution(key, values) for key, values in searches.space.keys.items()
        }

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune saves its searcher, but the run folder is what a search resumes from.

    def suggest(self, trial_id: str) -> Any:
        busy = [candidate.search for candidate, _ in self._running.values()]
        unfinished = [
            name for name, asked in self._asked.items() if len(asked) < self._searches.candidates
        ]
        if not unfinished:
            return Searcher.FINISHED
        free = [name for name in unfinished if busy.count(name) < self._searches.at_once]
        if not free or len(busy) >= self._most:
            return None
        name = min(free, key=lambda name: len(self._asked[name]))
        trial = self._ask(name)
        candidate = Candidate(name, len(self._asked[name]), trial.params)
        self._asked[name].append(trial.params)
        self._running[trial_id] = candidate, trial
        self._watch(candidate, False)
        return {"search": name, "settings": trial.params}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        candidate, _ = self._running[trial_id]
        candidate.error = result["error"]
        if not candidate.error:
            candidate.scores[result["inner_fold"] - 1 :] = [result["score"]]
        self._watch(candidate, False)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if result and not error:
            self.on_trial_result(trial_id, result)
        candidate, trial = self._running.pop(trial_id)
        if error or not result or "fatal" in result:
            return
        study = self._studies[candidate.search]
        if candidate.error or len(candidate.scores) == self._searches.inner_folds[candidate.search]:
            study.tell(trial, LOST if candidate.error else candidate.scores[-1])
        else:
            trial.report(candidate.scores[-1], len(candidate.scores))
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        self._watch(candidate, True)

    def _ask(self, name: str) -> optuna.Trial:
        study, asked, preset = self._studies[name], self._asked[name], self._searches.preset[name]
        if len(asked) < len(preset):
            study.enqueue_trial(preset[len(asked)])
            return study.ask(self._distributions)
        # A new sampler for each draw makes it depend on the scores so far alone, however they came to be known.
        for attempt in itertools.count():
            seed = hash((self._searches.seed, len(asked), attempt)) % 2**32
            study.sampler = optuna.samplers.TPESampler(
                n_startup_trials=RANDOM_STARTS + attempt**2, seed=seed
            )
            trial = study.ask(self._distributions)
            if trial.params not in asked or attempt == MOST_DRAWS:
                break
            study.tell(trial, state=optuna.trial.TrialState.FAIL)
        return trial


class _AshaForEach(FIFOScheduler):
    """A candidate is only ever compared with those of its own search, which saw the same users."""

    def __init__(self, inner_folds: Mapping[str, int]) -> None:
        super().__init__()
        self._schedulers = {
            name: ASHAScheduler(
                time_attr="inner_fold", metric="score", mode="max", max_t=count, reduction_factor=2
            )
            for name, count in inner_folds.items()
        }

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._schedulers[trial.config["search"]].on_trial_add(tune_controller, trial)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if result["error"]:
            return self.STOP
        return self._schedulers[trial.config["search"]].on_trial_result(
            tune_controller, trial, result
        )


def _distribution(key: str, values: list[Any] | Range) -> optuna.distributions.BaseDistribution:
    if not isinstance(values, Range):
        return optuna.distributions.CategoricalDistribution(values)
    if is_whole(key):
        return optuna.distributions.IntDistribution(
            int(values.low), int(values.high), values.log, int(values.step or 1)
        )
    return optuna.distributions.FloatDistribution(values.low, values.high, values.log, values.step)
