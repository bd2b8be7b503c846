"""Whole workflows in this process: all that Ray would spread out is done in turn."""

import json
from contextlib import nullcontext
from pathlib import Path

from raygest.distributed import search
from raygest.distributed.placement import Node
from raygest.runs import candidates
from raygest.runs.display import Display
from raygest.runs.study import Study
from raygest.training.worker import ProcessGroup, Worker
from raygest.workflows import evaluate, louo, train, tune
from tests.support.training import CPU, TINY_SETTINGS


class Listener(Display):
    def __init__(self):
        self.said = ""

    def say(self, text):
        self.said += f"{text}\n"

    def results(self, results, folder):
        self.folder = Path(folder)
        self.scores = json.loads(json.dumps(results))


def leave_out_ray(monkeypatch):
    def map_videos(function, recordings, **options):
        return [(recording, function(recording)) for recording in recordings]

    def run_as_trials(function, jobs, placement, *, watch, **options):
        for make_job in jobs.values():
            function(make_job(), Worker(CPU, ProcessGroup.current()), watch)

    def run_on_workers(work, placement):
        function, make_job = work
        function(make_job(), Worker(CPU))

    def fold_works(function, jobs):
        return [(function, make_job) for make_job in jobs.values()]

    def run_searches(searches, evaluate, placement, scratch, watch):
        searcher = search._OptunaForEach(searches, 1, watch)
        while isinstance(config := searcher.suggest("trial"), dict):
            for fold, score in enumerate(evaluate(config["search"], config["settings"]), 1):
                result = {"score": score, "inner_fold": fold, "error": ""}
                searcher.on_trial_result("trial", result)
            searcher.on_trial_complete("trial", result)

    monkeypatch.setattr(candidates, "run_on_workers", run_on_workers)
    monkeypatch.setattr(candidates, "fold_works", fold_works)
    monkeypatch.setattr(tune, "run_searches", run_searches)
    monkeypatch.setattr(tune, "connected", lambda *_: nullcontext())
    monkeypatch.setattr("raygest.distributed.cluster.connected", lambda *_: nullcontext())
    monkeypatch.setattr("raygest.distributed.data.map_videos", map_videos)
    monkeypatch.setattr("raygest.distributed.tune.run_as_trials", run_as_trials)
    monkeypatch.setattr("raygest.distributed.nodes.survey", lambda *_: [Node(1, 64 << 30)])
    monkeypatch.setattr("raygest.distributed.nodes.require_same_code", lambda names: None)


def run_louo(data, settings=(), **options):
    options = {"folds": ["A"], "recipe": "demo"} | options
    listener = Listener()
    louo.louo(Study(data=str(data), settings=[*TINY_SETTINGS, *settings], **options), listener)
    return listener


def run_train(data, settings=(), **options):
    options = {"recipe": "demo", "split": ""} | options
    listener = Listener()
    train.train(Study(data=str(data), settings=[*TINY_SETTINGS, *settings], **options), listener)
    return listener


def run_tune(data, space, **options):
    listener = Listener()
    study = Study(
        data=str(data), settings=TINY_SETTINGS, **{"folds": ["A"], "recipe": "demo"} | options
    )
    tune.tune(study, tune.Search(space=str(space), candidates=2, inner_folds=2), listener)
    return listener


def run_evaluate(model, data, out=None, **options):
    listener = Listener()
    evaluate.evaluate(str(model), str(data), out and str(out), listener, **options)
    return listener
