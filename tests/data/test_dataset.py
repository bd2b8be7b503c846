import shutil
from pathlib import Path

import pytest

from raygest import storage
from raygest.data.dataset import read_dataset
from raygest.data.folds import choose_folds, make_folds
from raygest.errors import InputError
from tests.support.commands import raygest, raygest_json
from tests.support.videos import write_numbered


@pytest.fixture
def task(tmp_path):
    """A JIGSAWS task with both cameras.

    It has mixed line ends, a gap, a repeated label and a trial nobody annotated.
    """
    task = tmp_path / "Knot_Tying"
    (task / "video").mkdir(parents=True)
    (task / "transcriptions").mkdir()
    for number, trial in enumerate(["B001", "B002", "D001", "E001"]):
        for camera in (1, 2):
            write_numbered(
                task / f"video/Knot_Tying_{trial}_capture{camera}.avi",
                40,
                first=100 * number + camera,
            )
        if trial != "E001":
            (task / f"transcriptions/Knot_Tying_{trial}.txt").write_bytes(
                b"3 10 G12 \r\n11 15 G12 \n21 38 G1 \r\n\n"
            )
    (task / "video/._Knot_Tying_B001_capture1.avi").write_bytes(b"left by macOS")
    return task


def test_any_task_is_read_with_a_trial_counted_once(task):
    found = raygest_json("check", task)
    assert (found["videos"], found["segments"], found["labelled_frames"]) == (3, 9, 93)
    assert (found["users"], found["gestures"], found["problems"]) == (["B", "D"], ["G1", "G12"], [])
    assert "Knot_Tying_E001_capture1.avi: has no annotation" in found["notes"][1]
    assert "B001_capture2.avi and 3 more: not used, as the camera is capture1" in found["notes"][0]
    assert all(
        r.video.endswith("capture2.avi") for r in read_dataset(str(task), "capture2").recordings
    )


def test_a_task_reads_the_same_from_s3(task, bucket):
    for name in storage.list_files(str(task)):
        storage.copy(str(task / name), storage.join(bucket, name))
    assert (
        raygest_json("check", bucket + "/")["recordings"]
        == raygest_json("check", task)["recordings"]
    )


def test_every_problem_is_listed_at_once(task):
    (task / "video/Knot_Tying_B001_capture1.avi").write_bytes(b"rubbish")
    (task / "transcriptions/Knot_Tying_B002.txt").write_text("1 10 G1\n8 20 G2\n")
    (task / "transcriptions/Knot_Tying_D001.txt").write_text("1 400 G1\n")
    (task / "transcriptions/Knot_Tying_F001.txt").write_text("1 10 G1\n")
    message = raygest("check", task, status=2)
    assert "4 problems" in message
    assert "B001_capture1.avi: not a readable video" in message
    assert "B002.txt, line 2: 'G2' overlaps 'G1' (line 1)" in message
    assert "D001.txt, line 1: runs to 400 frames, but" in message and "holds 40 frames" in message
    assert "F001.txt: has no video" in message
    assert len(raygest_json("check", task, status=2)["problems"]) == 4


def test_a_video_that_was_cut_short_is_named_with_both_lengths(task):
    path = write_numbered(task / "video/Knot_Tying_B001_capture1.avi", 300, first=1000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    (task / "transcriptions/Knot_Tying_B001.txt").write_text("1 300 G1\n")
    with pytest.raises(
        InputError,
        match=r"capture1.avi: the file is cut off: it ends at 00:00:0\d.*should last 00:00:10",
    ):
        read_dataset(str(task)).require_sound()


def test_the_same_video_under_two_users_is_refused(task):
    shutil.copy(
        task / "video/Knot_Tying_B001_capture1.avi", task / "video/Knot_Tying_D001_capture1.avi"
    )
    assert "the same video twice, under the users 'B' and 'D'" in raygest("check", task, status=2)


def test_names_that_differ_only_in_case_are_refused(manifest, tmp_path):
    folder = Path(shutil.copytree(Path(manifest).parent, tmp_path / "data"))
    (folder / "manifest.csv").write_text(
        "video,annotation,user\nA1.mp4,A1.csv,Ann\nB1.mp4,B1.csv,ann\n"
    )
    (folder / "B1.csv").write_text("start_seconds,end_seconds,label\n0,1,Left\n")
    message = raygest("check", folder, status=2)
    assert "the user 'ann' differs only in case from 'Ann'" in message
    assert "B1.csv, line 2: the label 'Left' differs only in case from 'left'" in message


def test_a_manifest_from_a_spreadsheet_reads_like_a_clean_one(manifest, tmp_path):
    shutil.copytree(Path(manifest).parent, tmp_path / "vidéos")
    rows = [f' {user} ;vidéos\\{user}1.mp4;"vidéos\\{user}1.csv";' for user in "DBCA"]
    text = "\r\n".join(["Study 12;;;", ";;;", "User; VIDEO ;Annotation;Notes", *rows, ";;;", ""])
    (tmp_path / "list.csv").write_text(text, encoding="utf-8-sig")
    assert raygest_json("check", tmp_path / "list.csv") == raygest_json("check", manifest)


def test_a_missing_folder_is_named(tmp_path):
    assert f"{tmp_path}/nowhere: " in raygest("check", tmp_path / "nowhere", status=2)


def test_an_unknown_fold_is_named(task):
    with pytest.raises(InputError, match="no fold 'C'; the folds are B, D"):
        choose_folds(make_folds(read_dataset(str(task))), ["B", "C"])


def test_suturing_has_its_known_counts_and_the_official_folds(reference):
    found = raygest_json("check", reference / "jigsaws/Suturing")
    assert (found["videos"], found["segments"], found["labelled_frames"]) == (39, 793, 129_166)
    folds = make_folds(read_dataset(str(reference / "jigsaws/Suturing")))
    official = (
        reference / "jigsaws/Experimental_setup/Suturing/unBalanced/GestureRecognition/UserOut"
    )
    assert len(folds) == 8
    for number, fold in enumerate(folds, 1):
        for name, recordings in (("Train", fold.train), ("Test", fold.test)):
            listed = (official / f"{number}_Out/itr_1/{name}.txt").read_text().split()[1::2]
            assert {f"{recording.name}.txt" for recording in recordings} == set(listed)


def test_one_spreadsheet_can_hold_every_videos_segments(manifest, tmp_path):
    folder = Path(shutil.copytree(Path(manifest).parent, tmp_path / "data"))
    rows = [
        f"C:\\Users\\me\\data\\{user}1.mp4,{user},{row}"
        for user in "ABCD"
        for row in (folder / f"{user}1.csv").read_text().split()[1:]
    ]
    (folder / "all.csv").write_text("\n".join(["Video,Surgeon,Start,End,Gesture", *reversed(rows)]))
    assert raygest_json("check", folder / "all.csv") == raygest_json("check", manifest)


def test_folds_by_trial_by_group_and_from_bundles(task, tmp_path):
    def held_out(split):
        return {
            fold.name: [r.name[-4:] for r in fold.test]
            for fold in make_folds(read_dataset(str(task)), str(split))
        }

    assert held_out("trial") == {"1": ["B001", "D001"], "2": ["B002"]}
    assert held_out(2) == {"1": ["B001", "B002"], "2": ["D001"]}
    (tmp_path / "splits").mkdir()
    (tmp_path / "splits/train.split1.bundle").write_text(
        "#bundle\r\n./data/groundTruth/Knot_Tying_D001.txt\r\n"
    )
    assert held_out(tmp_path / "splits") == {"split1": ["B001", "B002"]}
    (tmp_path / "splits/test.split1.bundle").write_text("Knot_Tying_D001.txt")
    with pytest.raises(InputError, match="D001 is also in the fold's training list"):
        held_out(tmp_path / "splits")


@pytest.mark.parametrize(("split", "official"), [("user", "UserOut"), ("trial", "SuperTrialOut")])
def test_the_official_split_files_give_the_same_folds(reference, split, official):
    dataset = read_dataset(str(reference / "jigsaws/Suturing"))
    files = (
        reference / "jigsaws/Experimental_setup/Suturing/unBalanced/GestureRecognition" / official
    )
    assert [f.members() for f in make_folds(dataset, str(files))] == [
        f.members() for f in make_folds(dataset, split)
    ]


def test_a_shared_annotation_table_and_unusual_names(tmp_path):
    for number, name in enumerate(names := ["take  one.mp4", "9.41\u202fAM.mp4"]):
        write_numbered(tmp_path / name, 30, first=number)
    (tmp_path / "all.csv").write_text(
        f"video,start_s,end_s,label\n{names[0]},0,0.5,a\n{names[1]},0,1,b\n"
    )
    (tmp_path / "manifest.csv").write_text(
        f"user,video,annotation,tier\n#1,{names[0]},all.csv,\n#2,{names[1]},all.csv,\n"
    )
    assert {r.user: r.gestures for r in read_dataset(str(tmp_path)).recordings} == {
        "#1": {"a"},
        "#2": {"b"},
    }
    (tmp_path / "manifest.csv").write_text("video,annotation,user,surgeon\n")
    assert "the user could be 'user' or 'surgeon'" in raygest("check", tmp_path, status=2)
