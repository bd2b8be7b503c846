import pytest

from tests.support.commands import raygest, raygest_json


@pytest.fixture
def files(tmp_path):
    def files(truth, predicted, names=("truth.txt", "predicted.txt")):
        for name, text in zip(names, (truth, predicted), strict=True):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        return [tmp_path / name for name in names]

    return files


@pytest.mark.parametrize("idle", ["background", "SIL", "G0"])
def test_unlabelled_frames_are_left_out_and_no_label_is_special(files, idle):
    # Scored: truth A A A A i i B B against A A A i i i B A.
    truth, predicted = (
        f"3 6 A\n9 10 {idle}\n11 12 B\n",
        "\n".join("BBAAAiBBiiBABB").replace("i", idle),
    )
    expected = {"accuracy": 75, "average_f1": 100 * (3 / 4 + 4 / 5 + 2 / 3) / 3, "edit": 75}
    expected |= dict.fromkeys(("f1_10", "f1_25", "f1_50"), 600 / 7)
    expected["precision"] = 100 * (3 / 4 + 2 / 3 + 1) / 3
    expected["recall"] = 100 * (3 / 4 + 1 + 1 / 2) / 3
    expected["jaccard"] = 100 * (3 / 5 + 2 / 3 + 1 / 2) / 3
    assert raygest_json("score", *files(truth, predicted))["summary"] == pytest.approx(expected)


def test_folders_are_matched_by_stem_and_videos_weigh_equally(files, tmp_path):
    files("a\n" * 90, "1 90 a\n", ("t/long.txt", "p/long.txt"))
    files("1 10 a\n", "start_frame,end_frame,label\n0,4,a\n", ("t/[short].txt", "p/[short].csv"))
    scores = raygest_json("score", tmp_path / "t", tmp_path / "p")
    assert (scores["videos"]["[short]"]["accuracy"], scores["summary"]["accuracy"]) == (50, 75)
    assert "[short]" in raygest("score", tmp_path / "t", tmp_path / "p")
    (tmp_path / "p/long.txt").unlink()
    assert "no prediction for 1 of 2 files" in raygest(
        "score", tmp_path / "t", tmp_path / "p", status=2
    )


@pytest.mark.parametrize(
    ("truth", "frames"), [("a\n" * 100, 92), ("1 100 a\n", 92), ("a\n" * 100, 108)]
)
def test_lengths_that_differ_are_both_named(files, truth, frames):
    message = raygest("score", *files(truth, "a\n" * frames), status=2)
    assert f"predicted.txt: has {frames} frames, but" in message and "truth.txt has 100" in message


def test_seconds_against_frames_need_a_rate(files):
    pair = files(
        "start_seconds,end_seconds,label\n0,1,a\n1,2,b\n",
        "a\n" * 15 + "b\n" * 5,
        ("t.csv", "p.txt"),
    )
    assert "give --fps" in raygest("score", *pair, status=2)
    assert raygest_json("score", *pair, "--fps=10")["summary"]["accuracy"] == 75


def test_a_bundle_names_the_truth(reference):
    folder = reference / "formats/mstcn"
    scores = raygest_json("score", folder / "splits/train.split1.bundle", folder / "groundTruth")
    assert len(scores["videos"]) == 2 and scores["summary"]["edit"] == 100


def test_listed_frames_must_cover_the_truth(files):
    assert "has 92 frames" in raygest(
        "score", *files("a\n" * 100, "".join(f"{n} a\n" for n in range(92))), status=2
    )
    assert (
        raygest_json("score", *files("0 a\n25 a\n50 b\n", "a\n" * 50 + "b\n" * 10))["summary"][
            "accuracy"
        ]
        == 100
    )
