"""Feature files as people save them, their lengths, and the folders of public data sets."""

import shutil

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from raygest.data.dataset import read_dataset
from raygest.data.feature_tables import read_numbers
from raygest.data.features import FeatureUse
from raygest.data.folds import make_folds
from raygest.errors import InputError
from tests.support.commands import raygest, raygest_json
from tests.support.features import add_features, set_column, write_ms_tcn
from tests.support.videos import write_numbered

ALL = FeatureUse("all")
NUMBERS = [[0.5, -1.25, 3], [2, 1e-3, -4], [7, 8, 9.5]]


@pytest.mark.parametrize(
    "text",
    [
        "   0.5   -1.25  3\r\n   2   1e-3  -4\r\n   7   8  9.5\r\n",
        "\ufeffx,y,z\n0.5,-1.25,3\n\n2,0.001,-4\n7, 8, 9.5,\n",
        "Left arm\nx;y;z\n0,5;-1,25;3\n2;0,001;-4\n7;8;9,5\n;;\n",
        "x\ty\tz\n0,5\t-1,25\t3\n2\t1E-3\t-4\n7\t8\t9,5",
        '"frame","x","y","z"\n"0","0.5","-1.25","3"\n"1","2",".001","-4"\n"2","7","8","9.5"',
        "time,x,y,z\ns,K,mm,mm\n0,0.5,-1.25,3\n1,2,0.001,-4\n2,7,8,9.5",
        "x,y,T\n0.5,-1.25,3\n2,0.001,-4\n7,8,9.5",
        "# x y z\n0.5 -1.25 +3\n2 0.001 -4\n7 8 9.5",
        pandas.DataFrame(NUMBERS).to_csv(),
        pandas.DataFrame(NUMBERS).to_csv(index=False),
        pandas.DataFrame(NUMBERS, columns=list("xyz")).rename_axis("Time (s)").to_csv(),
    ],
)
def test_tables_as_they_are_saved(text, tmp_path):
    (tmp_path / "a.csv").write_text(text, newline="")
    assert read_numbers(str(tmp_path / "a.csv"))[0] == pytest.approx(np.array(NUMBERS))


@given(
    numbers=arrays(np.float32, (4, 2), elements=st.floats(-1e6, 1e6, width=32)),
    separator=st.sampled_from([",", ";", "\t", " "]),
)
def test_any_numbers_come_back(numbers, separator, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "numbers.txt"
    np.savetxt(path, numbers, delimiter=separator)
    assert np.array_equal(read_numbers(str(path))[0], numbers)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("1,2,3\n4,,6\n7,8,9", "line 2: column 2 is empty"),
        ("1,,3\n4,5,6\n7,8,9", "line 1: column 2 is empty"),
        ("1,2,\n4,5,6\n7,8,9", "line 2: has 3 numbers, not 2"),
        ("x,y\n1,G1\n2,G1", "column 2 is 'G1', not a number"),
        ("a,b,c\n1,2,3\n,,\n7,8,9", "line 3: column 1 is empty"),
        ("a,b,c\n,2,3\n,2,3\n1,2,3", "line 2: column 1 is empty"),
        ("1 2\n3 nan", "row 2, column 2 of its numbers is nan"),
        ("x,Label\n0.5,1\n0.7,2", "its column 'label' looks like the labels"),
        ("", "holds no numbers"),
        (np.zeros((3, 2, 2)), r"has the shape \[3, 2, 2\]"),
        (np.array([{"run": "code"}]), "not a .npy array of numbers"),
        (np.array([[1e300]]), "is inf"),
    ],
)
def test_bad_files_are_named(content, cause, tmp_path):
    path = tmp_path / ("a.csv" if isinstance(content, str) else "a.npy")
    path.write_text(content) if isinstance(content, str) else np.save(path, content)
    with pytest.raises(InputError, match=f"{path}.*{cause}"):
        read_numbers(str(path))


@pytest.fixture
def with_rows(tmp_path):
    """A video of 90 frames at 30 fps, labelled up to a frame, whose feature rows count up."""
    write_numbered(tmp_path / "a.mp4", 90)

    def read(rows, labelled=90, rate="", transposed=False):
        numbers = np.arange(rows)[:, None] + np.zeros(5)
        np.save(tmp_path / "a.npy", numbers.T if transposed else numbers)
        (tmp_path / "a.txt").write_text(f"1 30 G1\n31 {labelled} G2\n")
        manifest = f"video,annotation,user,features,features_fps\na.mp4,a.txt,A,a.npy,{rate}"
        (tmp_path / "manifest.csv").write_text(manifest)
        return read_dataset(str(tmp_path), features=ALL)

    return read


@pytest.mark.parametrize(
    ("options", "at_two_seconds"),
    [
        ({"rows": 90}, 60),
        ({"rows": 90, "transposed": True}, 60),
        ({"rows": 30, "rate": "10 Hz"}, 20),
    ],
)
def test_rows_lie_on_the_videos_clock(with_rows, options, at_two_seconds):
    dataset = with_rows(**options)
    assert not dataset.problems and not dataset.notes
    assert dataset.recordings[0].features.at(np.array([2.0])).tolist() == [[at_two_seconds] * 5]


@pytest.mark.parametrize("options", [{"rows": 91}, {"rows": 89}, {"rows": 75, "labelled": 75}])
def test_a_small_difference_in_length_gets_a_note(with_rows, options):
    dataset = with_rows(**options)
    assert not dataset.problems and "differs in length from its video" in dataset.notes[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rows": 92}, "has 92 rows, but .*a.mp4 has 90 frames"),
        ({"rows": 45, "labelled": 40}, "has 45 rows"),
        ({"rows": 90, "rate": 10}, "needs 30 at 10 a second"),
        ({"rows": 80}, "ends 10 rows before .* and before its labels do"),
    ],
)
def test_a_length_that_does_not_fit_is_refused(with_rows, options, cause):
    with pytest.raises(InputError, match=f"a.npy: .*{cause}"):
        with_rows(**options).require_sound()


def test_files_must_be_there_differ_and_agree_in_their_channels(study):
    add_features(study)
    numbers = np.load(study / "B1.npy")
    np.save(study / "B1.npy", numbers[:, :5])
    assert "B1.npy: has 5 numbers for each frame" in raygest("check", study, status=2)
    np.save(study / "B1.npy", numbers)
    manifest = study / "manifest.csv"
    manifest.write_text(manifest.read_text().replace("B1.npy", ""))
    assert "'B1': no feature file" in raygest("check", study, status=2)
    assert "No problems" in raygest("check", study, "--set=features=none")


def test_columns_in_another_order_are_refused(study):
    add_features(study)
    for user in "ABCD":
        table = pandas.DataFrame(np.load(study / f"{user}1.npy"), columns=list("uvwxyz"))
        table = table[list("vuwxyz")] if user == "C" else table
        table.to_excel(study / f"{user}1.xlsx") if user == "B" else table.to_csv(
            study / f"{user}1.tsv", sep="\t"
        )
    manifest = study / "manifest.csv"
    manifest.write_text(manifest.read_text().replace("B1.npy", "B1.xlsx").replace(".npy", ".tsv"))
    (problem,) = raygest_json("check", study, status=2)["problems"]
    assert "C1.tsv: has the column 'v' instead of 'u'" in problem


def test_a_column_of_seconds_gives_the_rate(tmp_path):
    rows = "".join(f"{row / 30:.3f},{row % 7}\n" for row in range(90))
    (tmp_path / "a.csv").write_text("Time (s),x\n" + rows)
    (tmp_path / "labels.csv").write_text("start_seconds,end_seconds,label\n0,1,a\n1,3,b")
    (tmp_path / "manifest.csv").write_text("features,annotation\na.csv,labels.csv")
    assert "Feature files: 1 channels, 30 rows a second" in raygest("check", tmp_path)
    message = raygest("check", tmp_path, "--set=features_fps=15", status=2)
    assert "a.csv: by its times it has 29.997 rows a second, not 15" in message


def test_without_a_video_times_need_a_rate(study):
    add_features(study)
    manifest = study / "manifest.csv"
    manifest.write_text(manifest.read_text().replace("video,", "film,"))
    assert "A1.npy: has no video to take its times from" in raygest("check", study, status=2)
    set_column(study, "features_fps", dict.fromkeys("ABCD", 15))
    assert raygest_json("check", study)["users"] == list("ABCD")


def test_ms_tcns_folders_bring_their_own_folds(tmp_path):
    dataset = read_dataset(str(write_ms_tcn(tmp_path / "gtea")))
    assert not dataset.problems and dataset.has_only_features
    assert [each.features.channels for each in dataset.recordings] == [6] * 6
    assert [fold.members()["test"] for fold in make_folds(dataset)] == [["v4", "v5"], ["v0", "v1"]]
    np.save(tmp_path / "gtea/features/v0.npy", np.zeros((6, 297)))
    message = raygest("check", tmp_path / "gtea", status=2)
    assert "v0.txt: labels 300 frames, but" in message and "v0.npy holds 297" in message


def test_real_ms_tcn_labels(reference, tmp_path):
    folder = shutil.copytree(
        reference / "formats/mstcn", tmp_path / "m", copy_function=shutil.copyfile
    )
    folder.chmod(0o755)
    (folder / "features").mkdir()
    for name, frames in (("cereals", 544), ("tea", 362)):
        np.save(folder / f"features/P16_cam01_P16_{name}.npy", np.ones((2048, frames), np.float32))
    found = raygest_json("check", folder)
    assert (found["segments"], found["labelled_frames"], found["store_bytes"]) == (8, 906, 0)


def test_jigsaws_kinematics_with_and_without_the_videos(reference, tmp_path):
    task = reference / "jigsaws/Suturing"
    for name in ("kinematics", "transcriptions"):
        shutil.copytree(task / name, tmp_path / "task" / name)
    for folder in (task, tmp_path / "task"):
        dataset = read_dataset(str(folder), features=ALL)
        assert not dataset.problems and dataset.users == ["C", "E", "F"]
        file = dataset.recordings[0].features
        assert (len(dataset.recordings), file.channels, len(file.frames)) == (6, 76, 2479)
        assert file.at(np.zeros(1))[0, :2].tolist() == pytest.approx([0.17457, 0.00229])


def test_cholec80s_folders_need_no_users(tmp_path):
    for name in ("videos", "phase_annotations", "tool_annotations"):
        (tmp_path / "c" / name).mkdir(parents=True)
    for number in (1, 2):
        write_numbered(tmp_path / f"c/videos/video0{number}.mp4", 50 + number)
        phases = ["Preparation"] * 20 + ["ClippingCutting"] * (30 + number)
        rows = "".join(f"{frame}\t{phase}\n" for frame, phase in enumerate(phases))
        (tmp_path / f"c/phase_annotations/video0{number}-phase.txt").write_text(
            "Frame\tPhase\n" + rows
        )
        (tmp_path / f"c/videos/video0{number}-timestamp.txt").write_text("Frame\tPhase\n")
        (tmp_path / f"c/tool_annotations/video0{number}-tool.txt").write_text("Frame\tHook\n")
    found = raygest_json("check", tmp_path / "c", "--recipe=phases")
    assert (found["labelled_frames"], found["users"], found["problems"]) == (103, [], [])
    assert [fold.name for fold in make_folds(read_dataset(str(tmp_path / "c")))] == [
        "video01",
        "video02",
    ]
