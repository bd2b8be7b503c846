"""What someone who knows Ray can expect of a job, and what its GPUs are used for."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.support.commands import raygest_process
from tests.support.pretended_gpus import with_pretended_gpus
from tests.support.servers import ROOT, ray_head
from tests.support.training import TINY_OPTIONS, TINY_SETTINGS

WITH_A_CALLBACK = """
import json, sys
from pathlib import Path
from ray import tune
from raygest.runs.display import Display
from raygest.runs.study import Study
from raygest.workflows.louo import louo

class Spy(tune.Callback):
    def on_trial_result(self, iteration, trials, trial, result, **info):
        seen = {key: result[key] for key in ("loss", "progress", "checkpoint")}
        if "checkpoint_path" in result:
            pointer = Path(result["checkpoint_path"], "location.txt")
            seen["pointer"] = pointer.read_text() if pointer.exists() else None
        with open(sys.argv[2] + ".jsonl", "a") as file:
            print(json.dumps({"fold": str(trial), **seen}), file=file)

options = {"recipe": "demo", "settings": sys.argv[3:], "folds": ["A", "B"], "callbacks": [Spy()]}
louo(Study(data=sys.argv[1], out=sys.argv[2], **options), Display())
"""
BLOCKS_IN_ORDER = """
import os, sys
import numpy as np
from raygest.distributed.cluster import connected
from raygest.distributed.data import load_blocks

class Source:
    def __len__(self):
        return 11
    def __getitem__(self, index):
        if index == 7 and not os.path.exists(mark):
            open(mark, "w").close()
            os._exit(1)
        return {"pixels": np.full((3, 4, 4), index, np.uint8), "pid": np.full(3, os.getpid())}

mark = sys.argv[1]
with connected():
    blocks = list(load_blocks(Source(), tasks=2))
    assert [block["pixels"].max() for block in blocks] == list(range(11))
    assert all(block["pid"][0] != os.getpid() for block in blocks[1:])
"""
PRUNING = """
import json, sys
from raygest.distributed.cluster import connected
from raygest.distributed.placement import Placement
from raygest.distributed.search import Searches, run_searches
from raygest.space import read_space

def evaluate(search, settings):
    yield from [settings["epochs"] * (100 if search == "easy" else 1)] * 4

folds_scored = {}

def watch(candidate, has_ended):
    folds_scored[f"{candidate.search} {candidate.settings['epochs']}"] = len(candidate.scores)

preset = [{"epochs": epochs} for epochs in (5, 1, 9)]
searches = Searches(
    space=read_space(sys.argv[1]),
    inner_folds={"easy": 4, "hard": 4},
    candidates=3,
    at_once=1,
    preset={"easy": preset, "hard": preset},
    prunes=True,
    seed=0,
)
with connected():
    run_searches(searches, evaluate, Placement(1, 1, 1), sys.argv[2], watch)
print(json.dumps(folds_scored))
"""


def test_no_private_part_of_ray_or_torch_is_used():
    private = re.compile(r"\b(ray|torch)(\.\w+)*\._[a-z]|from (ray|torch)\b\S* import _|unittest")
    files = [*(ROOT / "raygest").rglob("*.py"), *(ROOT / "jobs").glob("*.py")]
    assert len(files) > 100 and not [path for path in files if private.search(path.read_text())]


@pytest.mark.integration
def test_trials_controllers_and_loaders_do_not_import_torch():
    modules = "raygest.distributed.tune, raygest.distributed.data, raygest.data.store"
    code = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.integration
def test_a_finished_run_does_not_import_ray():
    modules = "raygest.workflows.louo, raygest.workflows.evaluate"
    code = f"import sys, {modules}; sys.exit('ray' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.ray
def test_a_tune_callback_sees_each_folds_loss_and_checkpoints(head, manifest, tmp_path):
    run = tmp_path / "run"
    job = [sys.executable, "-c", WITH_A_CALLBACK, manifest, run, *TINY_SETTINGS, "epochs=120"]
    subprocess.run(job, env=head.variables | {"RAYGEST_CHECKPOINT_SECONDS": "0.5"}, check=True)
    seen = [json.loads(line) for line in Path(f"{run}.jsonl").read_text().splitlines()]
    for fold in ("A-0", "B-0"):
        *earlier, last = [result for result in seen if result["fold"] == fold]
        record = json.loads((run / "folds" / fold / "fold.json").read_text())
        assert (last["loss"], last["progress"]) == (record["curves"]["loss"][-1][1], 1)
        assert last["checkpoint"] == last["pointer"] == str(run / "folds" / fold / "model")
        midway = [result for result in earlier if "/step-" in (result["checkpoint"] or "")]
        assert midway and 0 < midway[0]["progress"] < 1 and midway[0]["loss"] > 0


@pytest.mark.ray
def test_blocks_come_in_order_though_a_loader_dies(head, tmp_path):
    job = [sys.executable, "-c", BLOCKS_IN_ORDER, tmp_path / "died"]
    subprocess.run(job, env=head.variables, check=True)
    assert (tmp_path / "died").exists()


@pytest.mark.ray
def test_asha_drops_a_candidate_that_is_weak_within_its_own_search(head, tmp_path):
    (tmp_path / "space.toml").write_text("epochs = [5, 1, 9]")
    job = [sys.executable, "-c", PRUNING, tmp_path / "space.toml", tmp_path / "scratch"]
    printed = subprocess.check_output(job, env=head.variables, text=True)
    folds_scored = json.loads(printed.splitlines()[-1])
    for search in ("easy", "hard"):
        assert [folds_scored[f"{search} {epochs}"] for epochs in (5, 1, 9)] == [4, 1, 4]


@pytest.fixture(scope="module")
def claims_a_gpu(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu")
    with ray_head(folder, "--num-cpus=2", "--num-gpus=1") as head:
        yield head


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU would be usable")
def test_the_demo_finishes_on_a_ray_whose_gpu_torch_cannot_use(claims_a_gpu):
    printed = raygest_process("louo", "--folds=A", env=claims_a_gpu.variables)
    assert re.search("Ray reports a GPU, but .*torch.*; the job runs on CPUs", printed)
    assert "1 worker of 2 CPUs." in printed and "Results: " in printed


@pytest.mark.slow
def test_a_fold_that_outgrows_its_share_of_a_card_gets_all_of_it(claims_a_gpu, manifest, tmp_path):
    job = "louo", manifest, *TINY_OPTIONS, "--folds=A,B", "--out", tmp_path / "run"
    with_pretended_gpus(*job, env=claims_a_gpu.variables | {"TOO_LARGE": "B-0"})
    assert (tmp_path / "run/folds/A-0/cards.txt").read_text() == "0 0.5\n"
    assert (tmp_path / "run/folds/B-0/cards.txt").read_text() == "0 0.5\n0 1\n"
