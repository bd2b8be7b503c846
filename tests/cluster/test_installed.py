"""Networks that users bring, through Ray, with raygest installed from its wheel."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support.commands import command, raygest_process
from tests.support.features import add_features
from tests.support.own_modules import EXAMPLE, OWN
from tests.support.servers import ROOT, running, wait_for
from tests.support.training import TINY_OPTIONS, TINY_SETTINGS

pytestmark = [pytest.mark.ray, pytest.mark.slow]
KINDS = {
    "own": [*OWN, "features=none", "epochs=600", "temporal_effort=0.1"],
    "timm": ["network=timm:test_resnet", "size=32", "features=none", "epochs=150"],
    "frozen": ["network=timm:test_resnet", "frozen=true", "temporal=dilated"],
    "features": ["network=features", "temporal=dilated"],
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, check=True)
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--target",
        folder,
    ]
    subprocess.run([*install, *folder.glob("*.whl")], check=True)
    return folder


@pytest.fixture
def desk(study, tmp_path):
    add_features(study)
    (tmp_path / "my_models.py").write_text(EXAMPLE)
    return tmp_path


@pytest.mark.parametrize("kind", KINDS)
def test_it_trains_resumes_registers_and_predicts(kind, site, desk):
    variables = os.environ | {"PYTHONPATH": str(site), "RAYGEST_CHECKPOINT_SECONDS": "1"}
    here = {"cwd": desk, "env": variables}
    where = [sys.executable, "-c", "import raygest; print(raygest.__file__)"]
    assert subprocess.check_output(where, text=True, **here).startswith(str(site))
    job = ["train", "study", "--split=2:1:1", "--out=run", "--register=mine", *TINY_OPTIONS]
    job += [f"--set={setting}" for setting in [*KINDS[kind], "modes=lag"]]
    with running(command(*job), desk / "first.log", **here) as first:
        wait_for(lambda: list(desk.glob("run/final/checkpoints/*/step-*")))
        first.send_signal(signal.SIGINT)
        first.wait(60)
    assert not (desk / "run/final/fold.json").exists()
    assert "models:/mine/1" in raygest_process(*job, **here)
    results = json.loads((desk / "run/results.json").read_text())

    use = ["models:/mine@champion", "--allow-code=my_models"]
    raygest_process("evaluate", *use, "study", "--out=evaluation", **here)
    evaluated = json.loads((desk / "evaluation/results.json").read_text())["videos"]
    (held_out,) = [entry["scores"] for entry in evaluated if entry["video"] == "D1"]
    assert held_out == pytest.approx(results["videos"][0]["scores"])
    inputs = {"features": ["study/D1.npy"], "frozen": ["study/D1.mp4", "--features=study/D1.npy"]}
    assert "Gesture" in raygest_process(
        "predict", *use, *inputs.get(kind, ["study/D1.mp4"]), **here
    )


def test_a_cluster_is_sent_the_users_module(head, desk):
    options = [*TINY_OPTIONS, *(f"--set={each}" for each in [*OWN, "temporal_effort=0.05"])]
    job = [desk / "study", "--split=2:1:1", *options]
    elsewhere = desk / "library"
    elsewhere.mkdir()
    shutil.move(desk / "my_models.py", elsewhere)
    variables = head.variables | {"PYTHONPATH": str(elsewhere)}
    assert "Model:" in raygest_process("train", *job, cwd=desk, env=variables)
    submitted = ["--working-dir", elsewhere, "--", ROOT / "jobs/train.py", *job, "--set=seed=1"]
    assert "Model:" in head.submit(*submitted)


def test_python_prints_nothing_and_raises_what_the_command_reports(desk):
    program = f"""
import pytest, raygest, my_models
settings = dict(each.split("=") for each in {TINY_SETTINGS})
settings |= dict(network=my_models.MotionNet, modes=["lag"], features="none", keep="best")
with pytest.raises(raygest.InputError, match="DATA has 4 annotated videos"):
    raygest.train("study", split="1:1:1")
run = raygest.train("study", split="2:1:1", recipe="demo", settings=settings, out="run")
assert run.summary == raygest.open_run("run").summary and set(run.predictions.video) == {{"D1"}}
outputs = run.model(allow_code=["my_models"]).outputs("study/D1.mp4", "lag")
assert outputs.probabilities == pytest.approx(run.probabilities("D1").to_numpy(), abs=1e-3)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=desk, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
