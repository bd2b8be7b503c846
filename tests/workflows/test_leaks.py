"""A model knows the people and the trials that shaped it, whatever their files are called."""

import json
import shutil

import numpy as np
import pytest

from raygest.data import synthetic
from raygest.data.dataset import read_dataset
from raygest.data.folds import make_folds
from raygest.data.names import loosely
from raygest.data.provenance import Provenance
from raygest.errors import InputError
from raygest.space import read_space
from raygest.tracking.connection import connect
from tests.support.commands import raygest, raygest_json
from tests.support.videos import remux, write_numbered
from tests.support.without_ray import run_evaluate, run_louo

pytestmark = pytest.mark.usefixtures("without_ray")
ENDS = np.cumsum([0, 11, 17, 8, 23, 14, 27])
TRANSCRIPTION = "".join(f"{ENDS[n] + 1} {ENDS[n + 1]} G{n % 3}\n" for n in range(6))


@pytest.fixture
def later(tmp_path):
    """New videos: of A, whom the trained model does not know, and of B, whom it does."""
    synthetic.generate(str(tmp_path / "later"), users="AB", trials=2, rounds=1)
    rows = "video,annotation,user\nA2.mp4,A2.csv,A\nB2.mp4,B2.csv,b\n"
    (tmp_path / "later/manifest.csv").write_text(rows)
    return tmp_path / "later"


def scored(results):
    parts = {"headline": results} | {key: results[key] for key in ("known_users", "trained_on")}
    return {key: sorted({each["video"] for each in part["videos"]}) for key, part in parts.items()}


def test_a_model_that_knows_a_held_out_user_cannot_start_a_fold(trained, later):
    init = [f"init={trained.folder}/model"]
    with pytest.raises(InputError, match=r"trained on the user 'b'.* give them another name"):
        run_louo(later, init, folds=["b"])
    manifest = later / "manifest.csv"
    manifest.write_text(manifest.read_text().replace(",b", ",Leeds B"))
    assert run_louo(later, init, folds=["Leeds B"]).scores["summary"]


def test_new_videos_of_training_users_are_scored_apart(trained, later, study):
    remux(study / "C1.mp4", later / "renamed.mkv")
    with (later / "manifest.csv").open("a") as manifest:
        manifest.write(f"renamed.mkv,{study}/C1.csv,Somebody\n")
    run = run_evaluate(f"{trained.folder}/model", later)
    assert scored(run.scores) == {
        "headline": ["A2"],
        "known_users": ["B2"],
        "trained_on": ["renamed"],
    }
    assert "1 of the videos are by users whom" in (run.folder / "report.html").read_text()


def test_a_model_holds_no_name(tmp_path, study):
    manifest = study / "manifest.csv"
    manifest.write_text(manifest.read_text().replace(",B,", ",Whitcombe,"))
    card = (run_louo(study).folder / "folds/A-0/model/model.json").read_text()
    assert len(json.loads(card)["lineage"]["users"]) == 3 and "whitcombe" not in card.lower()


def test_a_model_without_users_knows_them_by_their_videos_and_says_so(trained, later, study):
    model = shutil.copytree(f"{trained.folder}/model", later.parent / "model")
    card = json.loads((model / "model.json").read_text())
    del card["lineage"]["users"]
    (model / "model.json").write_text(json.dumps(card))
    with (later / "manifest.csv").open("a") as manifest:
        manifest.write(f"{study}/B1.mp4,{study}/B1.csv,b\n")
    results = run_evaluate(model, later).scores
    assert scored(results) == {"headline": ["A2"], "known_users": ["B2"], "trained_on": ["B1"]}
    assert results["users_unchecked"]
    child = run_louo(study, [f"init={model}"])
    assert child.scores["users_unchecked"]
    assert run_evaluate(child.folder / "folds/A-0/model", later).scores["users_unchecked"]


@pytest.mark.parametrize(
    ("first", "second", "labels"),
    [
        ("B001_capture1.avi", "B001_capture2.avi", "1 90 G1"),
        ("B001_capture1.avi", "right eye.avi", TRANSCRIPTION),
        ("B001_capture1.avi", "copy.mkv", "1 90 G1"),
    ],
    ids=["camera", "renamed camera", "remuxed"],
)
def test_a_trial_is_recognised_in_another_file(tmp_path, first, second, labels):
    write_numbered(tmp_path / first, 100, bf="0")
    if second == "copy.mkv":
        remux(tmp_path / first, tmp_path / second)
    else:
        write_numbered(tmp_path / second, 100, first=500)
    (tmp_path / "a.txt").write_text(labels)

    def read(*rows):
        (tmp_path / "manifest.csv").write_text("\n".join(["video,annotation,user,trial", *rows]))
        return read_dataset(str(tmp_path))

    provenance = Provenance().with_training(read(f"{first},a.txt,B").recordings, ())
    assert provenance.trained_on(*read(f"{second},a.txt,C").recordings)
    (problem,) = read(f"{first},a.txt,B", f"{second},a.txt,C").problems
    assert "under the users 'B' and 'C', which would leak" in problem
    with pytest.raises(InputError, match="shows the same trial"):
        make_folds(read(f"{first},a.txt,B,1", f"{second},a.txt,B,2"), "trial")


def test_users_who_follow_one_timed_script_are_not_one_trial(tmp_path):
    for number, user in enumerate("ABC"):
        write_numbered(tmp_path / f"{user}.avi", 100, first=number)
    (tmp_path / "a.txt").write_text(TRANSCRIPTION)
    rows = "".join(f"{user}.avi,a.txt,{user}\n" for user in "ABC")
    (tmp_path / "manifest.csv").write_text("video,annotation,user\n" + rows)
    found = raygest_json("check", tmp_path)
    assert found["problems"] == [] and "follow a timed script" in found["notes"][0]


def test_a_copy_at_another_rate_is_recognised_by_its_segments(tmp_path):
    write_numbered(tmp_path / "a.mp4", 100, fps=25)
    write_numbered(tmp_path / "b.mp4", 200, fps=50)
    rows = "".join(f"{ENDS[n] / 25},{ENDS[n + 1] / 25},G{n}\n" for n in range(6))
    (tmp_path / "a.csv").write_text("start_s,end_s,label\n" + rows)
    (tmp_path / "manifest.csv").write_text("video,annotation,user\na,a.csv,A\nb,a.csv,B")
    assert "one trial twice" in raygest("check", tmp_path, status=2)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Dr. Müller", "Dr Muller"),
        ("1", "01"),
        ("Søren #1", "soren (1)"),
        ("1", "1.0"),
        ("tie knot", "tie_knot"),
    ],
)
def test_two_spellings_of_one_name_are_a_problem(study, one, other):
    rows = [f"A1.mp4,{one},0,9,{one}", f"B1.mp4,{other},0,9,{other}"]
    (study / "manifest.csv").write_text("\n".join(["video,user,start_s,end_s,label", *rows]))
    message = raygest("check", study, status=2)
    for kind in ("user", "label"):
        assert f"the {kind} {other!r} differs only in spelling from {one!r}" in message


def test_names_that_really_differ_stay_apart():
    names = ["1.1", "11", "10", "1", "-1", "1.05", "1.5", "A", "A+", "A-", "+", "-", "か", "が"]
    assert len(set(map(loosely, names))) == len(names)


def test_suturing_is_a_selection_score_wherever_it_is_shown(study, tmp_path):
    for user, name in zip("AB", ("Suturing_B001", "Suturing_C001"), strict=True):
        (study / f"{user}1.mp4").rename(study / f"{name}.mp4")
    rows = "video,annotation,user\nSuturing_B001.mp4,A1.csv,A\nSuturing_C001.mp4,B1.csv,B"
    (study / "manifest.csv").write_text(rows)
    run = run_louo(study, register="knots")
    assert run.scores["selection_score"]
    client = connect()
    runs = client.search_runs([client.get_experiment_by_name("raygest").experiment_id])
    scored_runs = [each for each in runs if "window/accuracy" in each.data.metrics]
    assert [each.data.tags["selection_score"] for each in scored_runs] == ["True"] * 2
    assert all(row["selection_score"] for row in raygest_json("models"))
    raygest("report", run.folder, "--export", tmp_path / "tables")
    tables = [path for path in (tmp_path / "tables").iterdir() if path.suffix != ".svg"]
    assert len(tables) == 15
    assert all("selection score" in path.read_text().lower() for path in tables)


def test_a_search_cannot_change_the_frames_that_are_scored(tmp_path):
    (tmp_path / "space.toml").write_text("fps = [5, 10]")
    with pytest.raises(InputError, match="fps decides what is scored"):
        read_space(str(tmp_path / "space.toml"))
