import subprocess
import sys

import pytest

from raygest.metrics.scores import TITLES
from raygest.tracking.connection import connect, shown_uri
from raygest.tracking.runs import Run, flatten

pytestmark = pytest.mark.integration
WRITER = """
import sys
from raygest.tracking.runs import Run
from raygest.tracking.connection import connect
run = Run(connect(), sys.argv[1], "fold", {}, {})
for step in range(20):
    run.log_curves({"loss": [(step, 1.0)]})
run.end()
"""


def test_every_score_reads_back_under_a_name_of_its_own():
    labels = [
        "tie (left)",
        "tie [left]",
        "tie _left_",
        "F1@10",
        "..",
        "a/b",
        "縫合",
        "x" * 200,
        "x" * 199,
    ]
    scores = {
        "window": dict.fromkeys(TITLES, 50.0),
        "gesture_f1": {"window": {label: n for n, label in enumerate(labels)}},
    }
    run = Run(connect(), "key", "name", {}, {})
    run.log_scores(flatten(scores))
    stored = run.client.get_run(run.id).data.metrics
    assert stored == flatten(scores) and len(stored) == len(TITLES) + len(labels)
    assert stored["window/f1_10"] == 50


def test_a_second_attempt_completes_the_same_run():
    for points in ([(1, 3.0), (2, 2.0)], [(1, 3.0), (2, 2.0), (3, 1.0)]):
        run = Run(connect(), "key", "name", {"size": 64}, {}).child(
            "fold O'Neil", {"fold": "O'Neil"}
        )
        run.log_curves({"loss": points})
    assert [(m.step, m.value) for m in run.client.get_metric_history(run.id, "loss")] == points
    assert len(run.client.search_runs([run.client.get_run(run.id).info.experiment_id])) == 2


@pytest.mark.slow
def test_four_jobs_can_start_on_a_new_store_together():
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, f"key{number}"]) for number in range(4)
    ]
    assert [writer.wait() for writer in writers] == [0] * 4
    client = connect()
    (experiment,) = client.search_experiments(filter_string="name = 'raygest'")
    runs = client.search_runs([experiment.experiment_id], "status = 'FINISHED'")
    assert [len(client.get_metric_history(run.info.run_id, "loss")) for run in runs] == [20] * 4


def test_a_password_is_not_shown(monkeypatch):
    monkeypatch.setenv(
        "MLFLOW_TRACKING_URI", "postgresql://ann:p%40ss@localhost:5432/mlflow?password=x"
    )
    assert shown_uri() == "postgresql://localhost:5432/mlflow"
