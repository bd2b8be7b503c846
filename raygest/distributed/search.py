"""Several independent searches in one Ray Tune run.

Optuna proposes candidates, and ASHA stops the weak ones.
"""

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
from raygest.distributed import environment
from raygest.distributed.placement import Placement
from raygest.distributed.train import Crashed
from raygest.distributed.tune import DRIVER_RESOURCES, StopOnFatal, fatal, run_config
from raygest.errors import RaygestError, RecipeError, one_line
from raygest.space import Range, Space, is_whole

RANDOM_STARTS = 4  # Candidates that are drawn at random before TPE takes over.
MOST_DRAWS = 30  # How often to draw again for a candidate that has not been tried yet.
LOST = -1.0  # A failed candidate's score. It is below every real one, so that Optuna steers away.
DRIVER_BYTES = 3 * 2**29  # 1.5 GiB.

Settings = dict[str, Any]


@dataclass
class Candidate:
    """One choice of settings that a search tries, with its scores so far or its error."""

    search: str
    number: int
    settings: Settings
    scores: list[float] = field(default_factory=list)  # The mean after each of its inner folds.
    error: str = ""


@dataclass(frozen=True)
class Searches:
    """The plan of several independent searches over one space."""

    space: Space
    inner_folds: Mapping[str, int]  # How many each search has, by its name.
    candidates: int  # How many each search tries.
    at_once: int  # How many of its candidates each search may run at a time.
    # What each search tries first: a grid, or an earlier attempt's candidates.
    preset: Mapping[str, Sequence[Settings]]
    prunes: bool  # Whether ASHA stops weak candidates early.
    seed: int


def run_searches(
    searches: Searches,
    evaluate: Callable[[str, Settings], Iterator[float]],
    placement: Placement,
    scratch: str,
    watch: Callable[[Candidate, bool], None],
) -> None:
    """Runs the searches to their end, with a Tune trial for each candidate.

    `evaluate` runs in the trial. It takes a search's name and a candidate's settings, and yields
    the mean score after each inner fold. `watch` is called with a candidate and False when it
    starts or scores, and with True when it ends.
    """
    scheduler = _AshaForEach(searches.inner_folds) if searches.prunes else FIFOScheduler()
    stopper = StopOnFatal(placement)
    trainable = tune.with_parameters(_trial, evaluate=evaluate)
    tuner = tune.Tuner(
        tune.with_resources(trainable, DRIVER_RESOURCES),
        tune_config=tune.TuneConfig(
            search_alg=_OptunaForEach(searches, placement.trials, watch),
            scheduler=scheduler,
            num_samples=-1,
            reuse_actors=True,
        ),
        run_config=run_config(scratch, stop=stopper),
    )
    results = tuner.fit()
    storage.remove(scratch)
    stopper.raise_error()
    if results.errors:
        raise RaygestError(
            f"a trial of the search was lost ({one_line(results.errors[0])}); repeat the command"
        )


def as_trainable(evaluate: Callable[[Settings], Iterator[dict[str, float]]]) -> Callable[..., None]:
    """Wraps `evaluate` as a trainable for users' own Tuners.

    Its trials hold no CPU, which is left for their workers, but they do count their memory.
    """

    def trainable(
        config: Settings, evaluate: Callable[[Settings], Iterator[dict[str, float]]]
    ) -> None:
        for metrics in evaluate(config):
            tune.report(metrics)

    with_evaluate = tune.with_parameters(trainable, evaluate=evaluate)
    return tune.with_resources(with_evaluate, {"cpu": 0, "memory": DRIVER_BYTES})


def ensure_ray() -> None:
    """Initialises Ray on the CPUs that are allowed, unless this process is connected already."""
    if ray.is_initialized():
        return
    environment.keep_loopback_from_proxies()
    cpus = environment.allowed_cpus()
    if cpus is None or environment.has_cluster():
        ray.init()
    else:
        ray.init("local", num_cpus=cpus)


def _trial(config: dict[str, Any], evaluate: Callable[[str, Settings], Iterator[float]]) -> None:
    """Scores one candidate, and reports to Tune after each inner fold."""
    folds_done = 0
    try:
        for score in evaluate(config["search"], config["settings"]):
            folds_done += 1
            tune.report({"score": score, "inner_fold": folds_done, "error": ""})
    except (RecipeError, Crashed) as error:
        tune.report({"score": LOST, "inner_fold": folds_done, "error": str(error)})
    except RaygestError as error:
        # An outage says nothing about the candidate, so must not decide the search.
        tune.report({"score": LOST, "inner_fold": folds_done, "error": str(error), **fatal(error)})


class _OptunaForEach(Searcher):
    """A Tune searcher that keeps an Optuna study for each search.

    A search that runs one candidate at a time does not depend on timing, so it repeats exactly.
    """

    def __init__(
        self, searches: Searches, trials_at_once: int, watch: Callable[[Candidate, bool], None]
    ) -> None:
        super().__init__(metric="score", mode="max")
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._searches = searches
        self._trials_at_once = trials_at_once
        self._watch = watch
        self._studies = {
            name: optuna.create_study(direction="maximize") for name in searches.inner_folds
        }
        self._asked: dict[str, list[Settings]] = {name: [] for name in self._studies}
        self._running: dict[str, tuple[Candidate, optuna.Trial]] = {}  # By Tune's trial id.
        self._distributions = {
            key: _distribution(key, values) for key, values in searches.space.keys.items()
        }

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune saves its searcher, but the run folder is what a search resumes from.

    def suggest(self, trial_id: str) -> Any:
        """A candidate of the free search that has had the fewest, or None if Tune must wait."""
        busy = [candidate.search for candidate, _ in self._running.values()]
        unfinished = [
            name for name, asked in self._asked.items() if len(asked) < self._searches.candidates
        ]
        if not unfinished:
            return Searcher.FINISHED
        free = [name for name in unfinished if busy.count(name) < self._searches.at_once]
        if not free or len(busy) >= self._trials_at_once:
            return None
        name = min(free, key=lambda name: len(self._asked[name]))
        optuna_trial = self._ask(name)
        number = len(self._asked[name])
        candidate = Candidate(search=name, number=number, settings=optuna_trial.params)
        self._asked[name].append(optuna_trial.params)
        self._running[trial_id] = candidate, optuna_trial
        self._watch(candidate, False)
        return {"search": name, "settings": optuna_trial.params}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        """Notes a candidate's score after an inner fold, or its error."""
        candidate, _ = self._running[trial_id]
        candidate.error = result["error"]
        if not candidate.error:
            # A fold may be reported again. That replaces its score and drops any later ones.
            fold_index = result["inner_fold"] - 1
            candidate.scores[fold_index:] = [result["score"]]
        self._watch(candidate, False)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        """Tells the study how a candidate ended, unless its trial was lost or met an outage."""
        if result and not error:
            self.on_trial_result(trial_id, result)
        candidate, optuna_trial = self._running.pop(trial_id)
        if error or not result or "fatal" in result:
            return
        study = self._studies[candidate.search]
        folds_done = len(candidate.scores)
        if candidate.error:
            study.tell(optuna_trial, LOST)
        elif folds_done == self._searches.inner_folds[candidate.search]:
            study.tell(optuna_trial, candidate.scores[-1])
        else:
            optuna_trial.report(candidate.scores[-1], step=folds_done)
            study.tell(optuna_trial, state=optuna.trial.TrialState.PRUNED)
        self._watch(candidate, True)

    def _ask(self, name: str) -> optuna.Trial:
        """A search's next preset candidate, or else a draw that it has not tried, if one comes."""
        study = self._studies[name]
        asked = self._asked[name]
        preset = self._searches.preset[name]
        if len(asked) < len(preset):
            study.enqueue_trial(preset[len(asked)])
            return study.ask(self._distributions)
        # A new sampler for each draw makes it depend on the scores so far alone, however they came
        # to be known.
        for attempt in itertools.count():
            seed = hash((self._searches.seed, len(asked), attempt)) % 2**32
            study.sampler = optuna.samplers.TPESampler(
                n_startup_trials=RANDOM_STARTS + attempt**2, seed=seed
            )
            optuna_trial = study.ask(self._distributions)
            if optuna_trial.params not in asked or attempt == MOST_DRAWS:
                break
            study.tell(optuna_trial, state=optuna.trial.TrialState.FAIL)
        return optuna_trial


class _AshaForEach(FIFOScheduler):
    """A Tune scheduler that keeps an ASHA scheduler for each search.

    A candidate is only ever compared with those of its own search, which saw the same users.
    """

    def __init__(self, inner_folds: Mapping[str, int]) -> None:
        super().__init__()
        self._schedulers = {
            name: ASHAScheduler(
                time_attr="inner_fold", metric="score", mode="max", max_t=count, reduction_factor=2
            )
            for name, count in inner_folds.items()
        }

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        """Hands a new trial to the scheduler of its search."""
        scheduler = self._schedulers[trial.config["search"]]
        scheduler.on_trial_add(tune_controller, trial)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        """Stops a trial whose candidate failed. Otherwise the scheduler of its search decides."""
        if result["error"]:
            return self.STOP
        scheduler = self._schedulers[trial.config["search"]]
        return scheduler.on_trial_result(tune_controller, trial, result)


def _distribution(key: str, values: list[Any] | Range) -> optuna.distributions.BaseDistribution:
    """The Optuna distribution for a key's list or range of values."""
    if not isinstance(values, Range):
        return optuna.distributions.CategoricalDistribution(values)
    if is_whole(key):
        return optuna.distributions.IntDistribution(
            low=int(values.low), high=int(values.high), log=values.log, step=int(values.step or 1)
        )
    return optuna.distributions.FloatDistribution(
        low=values.low, high=values.high, log=values.log, step=values.step
    )
