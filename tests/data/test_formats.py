"""A file is read only as a format that it positively is, and nothing in it is lost in silence."""

import csv
import datetime
import io
import itertools
import json
import shutil

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raygest.data.annotations import read_annotation
from raygest.data.dataset import read_dataset
from raygest.data.folds import make_folds
from raygest.errors import InputError
from tests.support.commands import raygest, raygest_json
from tests.support.videos import write_numbered

FPS = 25
FRAMES = 60 * FPS
HEADER = "start_seconds,end_seconds,label\n"
THIRDS = [(0, 20, "1"), (20, 40, "2"), (40, 60, "3")]
BORIS = "Observation id,Source,Subject,Behavior,Modifier #1,Behavior type,Start (s),Stop (s),"
BORIS += "Media file name\n"


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videos")
    return [write_numbered(folder / f"{n}.mp4", FRAMES, first=n, fps=FPS) for n in range(2)]


def study(folder, videos, files):
    """Checks a folder with these files, of which those that are numbers are videos."""
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        if isinstance(content, int):
            shutil.copy(videos[content], folder / name)
        else:
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_dataset(str(folder))


def check_one(folder, videos, name, content, fps="", tier=""):
    manifest = f"video,annotation,user,fps,tier\nv.mp4,{name},A,{fps},{tier}"
    return study(folder, videos, {"v.mp4": 0, name: content, "manifest.csv": manifest})


@pytest.fixture
def check(tmp_path, videos):
    return lambda *file, **columns: check_one(tmp_path, videos, *file, **columns)


def each_frame(recording):
    return recording.labels_at(np.arange(FRAMES), np.arange(FRAMES) / FPS).tolist()


def expanded(segments):
    labels = np.full(FRAMES, "", object)
    for start, end, label in segments:
        labels[int(np.ceil(start * FPS - 1e-6)) : int(np.ceil(end * FPS - 1e-6))] = label
    return labels.tolist()


def labels_of(dataset):
    dataset.require_sound()
    return each_frame(*dataset.recordings)


def lines(rows, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def workbook(*sheets, time_format=None):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet(f"s{len(book.worksheets)}")
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet for cell in row if time_format and cell.is_date):
            cell.number_format = time_format
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def label_studio(values, video="/data/upload/1/0a1b2c3d-v.mp4"):
    regions = [{"from_name": "g", "value": value} for value in values]
    return json.dumps([{"data": {"video_url": video}, "annotations": [{"result": regions}]}])


def timeline(segments, fps):
    ranges = [({"start": round(a * fps) + 1, "end": round(b * fps)}, g) for a, b, g in segments]
    return [{"ranges": [span], "timelinelabels": [label]} for span, label in ranges]


def elan(slots, tiers, media="v.mp4"):
    times = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="t{n}"' + ("/>" if ms is None else f' TIME_VALUE="{ms}"/>')
        for n, ms in enumerate(slots)
    )
    body = ""
    for tier, annotations in tiers.items():
        body += f'<TIER TIER_ID="{tier}">'
        for number, (links, label) in enumerate(annotations):
            kind = "REF_ANNOTATION" if "ANNOTATION_REF" in links else "ALIGNABLE_ANNOTATION"
            body += f'<ANNOTATION><{kind} ANNOTATION_ID="{tier}{number}" {links}>'
            body += f"<ANNOTATION_VALUE>{label}</ANNOTATION_VALUE></{kind}></ANNOTATION>"
        body += "</TIER>"
    header = f'<HEADER><MEDIA_DESCRIPTOR MEDIA_URL="file:///x/{media}"/></HEADER>'
    root = "ANNOTATION_DOCUMENT"
    return f"<{root}>{header}<TIME_ORDER>{times}</TIME_ORDER>{body}</{root}>"


def slots(first, last):
    return f'TIME_SLOT_REF1="t{first}" TIME_SLOT_REF2="t{last}"'


AUTOLAPARO = "Frame\tPhase\n" + lines([(f"{n + 1:04}", n // 20 + 1) for n in range(60)], "\t")
MISAW = "Frame\tPhase\tStep\n" + lines([(n, "Sew", n // 500 + 1) for n in range(FRAMES)], "\t")
SUBDIVIDED = elan(
    [0, None, None, 60_000],
    {
        "all": [(slots(0, 3), "all")],
        "timed": [(slots(n, n + 1), n + 1) for n in range(3)],
        "symbolic": [
            ('ANNOTATION_REF="all0"', 1),
            ('ANNOTATION_REF="all0" PREVIOUS_ANNOTATION="symbolic2"', 3),
            ('ANNOTATION_REF="all0" PREVIOUS_ANNOTATION="symbolic0"', 2),
        ],
    },
)


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("a.json", label_studio(timeline(THIRDS, 24)), {"fps": 24}),
        ("a.txt", AUTOLAPARO, {"fps": 1}),
        ("a.txt", "0,499,1\n500,999,2\n1000,1499,3\n", {}),
        ("a.txt", lines((f"{n:09}", n // 500 + 1) for n in range(0, FRAMES, 5)), {}),
        ("a.csv", lines((n, n // 500 + 1) for n in range(FRAMES)), {}),
        ("a.csv", lines((n + 1, n // 500 + 1) for n in range(FRAMES)), {}),
        ("a.csv", "VideoID;FrameNo;Phase\n269;0;1\n269;500;2\n269;1000;3\n", {}),
        ("a.csv", "time (s),label\n0,1\n20,2\n40,3\n", {}),
        ("a.txt", "0\t499\t1\n500\t999\t2\n1000\t1499\t3\n", {}),
        ("a.csv", lines((f'"{int(n * 2.5)}"', n // 200 + 1, "") for n in range(600)), {}),
        ("a.csv", ",start_s,label\n0,0,1\n1,20,2\n2,40,3\n", {}),
        ("a.txt", MISAW, {"tier": "Step"}),
        ("a.txt", "start_seconds end_seconds label\n" + lines(THIRDS, " "), {}),
        ("a.csv", "start_s,duration,label\n0,20,1\n20,20,2\n40,20,3\n", {}),
        ("a.eaf", SUBDIVIDED, {"tier": "timed"}),
        ("a.eaf", SUBDIVIDED, {"tier": "symbolic"}),
    ],
    ids=lambda value: str(value)[:24],
)
def test_three_phases_as_data_sets_and_tools_write_them(check, name, content, columns):
    assert labels_of(check(name, content, **columns)) == expanded(THIRDS)


def test_each_start_runs_to_the_next_and_the_last_to_the_end(check):
    dataset = check("a.csv", "frame,label\n0,a\n400,b\n1200,c\n")
    assert labels_of(dataset) == expanded([(0, 16, "a"), (16, 48, "b"), (48, 60, "c")])


def test_label_studios_own_video_template_is_in_seconds(check):
    dataset = check("a.json", label_studio([{"start": 0.5, "end": 30.2, "labels": ["reach"]}]))
    assert dataset.recordings[0].annotation.segments[0][:3] == (0.5, 30.2, "reach")


def test_an_upload_is_found_under_the_name_that_label_studio_gave_it(tmp_path, videos):
    export = label_studio(timeline(THIRDS, 24), "/data/upload/1/0a1b2c3d-trial_1_left.mp4")
    manifest = "video,annotation,user,fps\ntrial 1 (left).mp4,a.json,A,24"
    files = {"trial 1 (left).mp4": 0, "a.json": export, "manifest.csv": manifest}
    assert labels_of(study(tmp_path, videos, files)) == expanded(THIRDS)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", label_studio(timeline(THIRDS, 24)), "at what rate Label Studio counted"),
        ("a.txt", AUTOLAPARO, "labels 60 frames, but"),
        ("a.csv", BORIS + "o,player #1:a.mp4;v.mp4,,sew,,STATE,31,40,v.mp4", "played after a.mp4"),
        ("a.csv", BORIS + "o,player #1:b.mp4,,sew,,STATE,1,20,b.mp4", "has no labels for"),
        ("a.xml", "<annotations>\n" + '<tag label="a"/>\n' * 1499, "XML, but not ELAN's"),
        ("a.txt", "Notes of the day.\nThe needle was dropped.\n", "nor any other known format"),
        ("a.vtt", "WEBVTT\n\n00:00.000 --> 00:30.000\nreach\n", "nor any other known format"),
        ("a.txt", lines([n / 7] for n in range(FRAMES)), "nor any other known format"),
        ("a.txt", "reach,0.9\n" * FRAMES, "nor any other known format"),
        ("a.txt", lines((n, 0, 1, 0) for n in range(FRAMES)), "without a header"),
        ("a.txt", "start end label\n0 20 a\n", "could be seconds or frames"),
        ("a.csv", HEADER + "0,0.000347,a\n0.000347,0.000694,b\n", "cover only 0.0% of"),
        ("a.csv", HEADER + "0,0.30,a\n0.30,0.59,b\n", "cover only 1.0% of"),
        ("a.csv", "frame,label\n0,a\n20,b\n45,c\n", "cover only 3.1% of"),
        ("a.csv", "start_s,until,label\n0,5,a\n30,35,b\n", "unless 'until' holds them"),
        ("a.csv", "0,20,a\n" + HEADER + "20,40,b\n", "the header stands below a row of data"),
        ("a.csv", "video," + HEADER + "v,0,20,a\n,20,40,b\n", "line 3: the video is empty"),
        ("a.csv", HEADER + "00:00:00:00,00:00:20:29,a\n", "more frames than a second has"),
        (
            "a.csv",
            "time_s,label,event\n5,a,start\n10,a,stop\n30,b,start\n40,b,stop\n",
            "unless 'event'",
        ),
        ("a.csv", "phase,step\n" + "a,x\n" * FRAMES, "nor any other known format"),
        ("a.csv", "Step,start_s,end_s,Activity\n1,0,9,a\n", "could be 'step' or 'activity'"),
        ("a.csv", HEADER + "0,20,#N/A\n", "the label is the error #N/A"),
        ("a.txt", "class\n" + "a\n" * FRAMES, "if 'class' is a heading"),
        ("a.xlsx", HEADER, "not a readable workbook"),
    ],
    ids=lambda value: value[:24],
)
def test_what_would_be_a_guess_is_refused(check, name, content, cause):
    (problem,) = check(name, content).problems
    assert name in problem and cause in problem


def test_modifiers_keep_behaviors_apart(check):
    rows = "o,,,sew,left,STATE,0,20,v.mp4\no,,,sew,right,STATE,20,40,v.mp4\n"
    dataset = check("a.csv", BORIS + rows + "o,,,cut,None,STATE,40,50,v.mp4\no,,,x,,POINT,9,9,")
    assert dataset.gestures == ["cut", "sew (left)", "sew (right)"]
    assert "point events have no length" in dataset.notes[0]


@pytest.mark.parametrize("time_format", ["h:mm:ss", "mm:ss.0", "[h]:mm:ss"])
def test_a_workbooks_time_cells_are_times(check, time_format):
    rows = [(datetime.timedelta(seconds=a), datetime.timedelta(seconds=b), g) for a, b, g in THIRDS]
    content = workbook([["Read me"]], [("Start", "End", "Step"), *rows], time_format=time_format)
    dataset = check("a.xlsx", content)
    assert labels_of(dataset) == expanded(THIRDS)
    assert "the sheets 's0' are not used" in dataset.notes[0]


def test_minutes_and_seconds_that_excel_took_for_hours_are_read_as_shown(check):
    rows = [("Start", "End", "Label"), (datetime.time(0, 10), datetime.time(1, 0), "a")]
    assert labels_of(check("a.xlsx", workbook(rows, time_format="h:mm"))) == expanded(
        [(10, 60, "a")]
    )


def test_real_files_of_boris_and_anvil(reference):
    sheet, table = (
        read_annotation(str(reference / f"formats/boris/test_export_events_tabular.{suffix}"))
        for suffix in ("xlsx", "csv")
    )
    assert [each[:3] for each in sheet.segments] == [each[:3] for each in table.segments]
    with pytest.raises(InputError, match="XML, but not ELAN's"):
        read_annotation(str(next((reference / "formats/anvil").glob("*.anvil"))))


@pytest.mark.parametrize(
    ("timecode", "fps", "seconds"),
    [("00:01:05:10", 25, 65.4), ("00:10:00:00", 29.97, 600.6), ("00:10:00;00", 29.97, 600)],
)
def test_timecodes_count_frames(tmp_path, timecode, fps, seconds):
    (tmp_path / "a.csv").write_text(f"start,end,label\n00:00:00:00,{timecode},a")
    assert read_annotation(str(tmp_path / "a.csv"), fps=fps).end == pytest.approx(seconds, abs=1e-3)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_one_sheet_with_everyday_headings_and_names(tmp_path, videos, suffix):
    rows = [
        ("File name", "Participant", "Start", "Stop", "Step", "Mood"),
        ("A", "Ann", "0:00", "0:20", "1", "calm"),
        ("A.MP4", "Ann", "0:20", "0:40", "2", ""),
        ("a", "Ann", "0:40", "1:00", "3", ""),
    ]
    content = lines(rows) if suffix == "csv" else workbook(rows)
    dataset = study(tmp_path, videos, {"A.mp4": 0, "B.mp4": 1, f"manifest.{suffix}": content})
    assert labels_of(dataset) == expanded(THIRDS)
    assert [note.partition(": ")[2] for note in dataset.notes] == [
        "columns that are not used: 'Mood'",
        "not used: 'B.mp4'",
    ]


def test_rows_for_segments_with_unknown_headings_get_one_message(tmp_path, videos):
    manifest = "video,user,from,to,what\n" + "v.mp4,A,0,1,a\n" * 8
    (problem,) = study(tmp_path, videos, {"v.mp4": 0, "manifest.csv": manifest}).problems[:1]
    assert "several rows for a video, but not the columns start_seconds" in problem


def shared_table(folder, videos, rows):
    manifest = "video,annotation,user\nann/video.mp4,all.csv,Ann\nbo/video.mp4,all.csv,Bo"
    files = {"ann/video.mp4": 0, "bo/video.mp4": 1, "all.csv": f"video,{HEADER}{rows}"}
    return study(folder, videos, files | {"manifest.csv": manifest})


def test_videos_of_one_name_each_get_their_own_rows(tmp_path, videos):
    rows = "ann/video.mp4,0,20,a\nC:\\x\\bo\\video.MP4,20,40,b\nANN/video,40,60,c\ncy/video,0,9,d"
    dataset = shared_table(tmp_path, videos, rows.replace("cy/video", "cy/other"))
    assert {each.user: each.gestures for each in dataset.recordings} == {
        "Ann": {"a", "c"},
        "Bo": {"b"},
    }
    assert ["the labels of 'cy/other' are not used" in note for note in dataset.notes] == [True]
    assert "write its folder too" in shared_table(tmp_path, videos, rows).problems[0]
    (problem,) = shared_table(tmp_path, videos, "ann/video.mp4,0,20,a").problems
    assert "has no labels for" in problem and "bo/video.mp4" in problem


def test_a_file_for_one_video_is_not_given_to_another(tmp_path, videos):
    sheet = workbook([HEADER.strip().split(","), (0, 20, "a")])
    files = {"s0.mp4": 0, "w.mp4": 1, "a.xlsx": sheet, "a.csv": f"case,{HEADER}s0,0,20,a"}
    for name, cause in (("a.xlsx", "has no labels for"), ("a.csv", "if 'case' names the videos")):
        manifest = f"video,annotation,user\ns0.mp4,{name},A\nw.mp4,{name},B"
        (problem,) = study(tmp_path, videos, files | {"manifest.csv": manifest}).problems
        assert cause in problem
    shared_table(tmp_path, videos, "bo/video.mp4,0,20,a")
    files = {"manifest.csv": "video,annotation,user\nann/video.mp4,all.csv,Ann"}
    assert "has no labels for" in study(tmp_path, videos, files).problems[0]


def test_samples_label_only_their_own_time_and_merged_cells_every_row(check):
    rows = lines((second, "a") for second in [*range(5, 10), *range(30, 40)])
    dataset = check("a.csv", "time_s,label\n" + rows)
    assert labels_of(dataset) == expanded([(5, 10, "a"), (30, 40, "a")])
    book = openpyxl.load_workbook(io.BytesIO(workbook([("start_s", "label"), (0, "a"), (20,)])))
    book.active.merge_cells("B2:B3")
    book.save(file := io.BytesIO())
    assert labels_of(check("a.xlsx", file.getvalue())) == expanded([(0, 60, "a")])


def test_an_elan_file_for_another_video_of_the_study_is_refused(tmp_path, videos):
    files = {"v.mp4": 0, "w.mp4": 1, "a.eaf": elan([0, 9000], {"g": [(slots(0, 1), "a")]})}
    manifest = "video,annotation,user\nv.mp4,a.eaf,A\nw.mp4,a.eaf,B"
    (problem,) = study(tmp_path, videos, files | {"manifest.csv": manifest}).problems
    assert "a.eaf: was made for" in problem


def test_files_of_one_name_are_scored_by_their_folders(tmp_path):
    for side, wrong in (("truth", 0), ("predicted", 1)):
        for number in range(2):
            (folder := tmp_path / side / f"video_{number}").mkdir(parents=True)
            rows = [(f"{n:09}", (n // 60 + wrong * number) % 3) for n in range(0, 180, 6)]
            (folder / "action_discrete.txt").write_text(lines(rows))
    (tmp_path / "truth/video_0/action_continuous.txt").write_text("0,179,0")
    scores = raygest_json("score", tmp_path / "truth", tmp_path / "predicted")
    assert [each["accuracy"] for each in scores["videos"].values()] == [100, 0]
    assert "action_continuous.txt" in scores["notes"][0]


def test_a_list_of_starts_is_scored_to_the_other_files_end(tmp_path):
    (tmp_path / "a.csv").write_text("frame,label\n0,a\n30,b\n")
    (tmp_path / "b.txt").write_text("a\n" * 40 + "b\n" * 60)
    for files in (["a.csv", "b.txt"], ["b.txt", "a.csv"]):
        scores = raygest_json("score", *(tmp_path / name for name in files))
        assert scores["summary"]["accuracy"] == 90


def test_what_a_folder_or_its_split_files_leave_unused_is_named_once(tmp_path, videos):
    files = {f"video/T_{user}001.mp4": number for number, user in enumerate("AB")}
    files |= {f"transcriptions/T_{user}001.txt": "1 900 G1" for user in "AB"}
    files |= {"kinematics/1.txt": "", "kinematics/2.txt": "", "video/T_C001.rm": ""}
    (task := tmp_path / "task").mkdir()
    dataset = study(task, videos, files)
    assert dataset.notes == [f"{task}: not used: 'kinematics', 'video/T_C001.rm'"]
    (splits := tmp_path / "splits").mkdir()
    (splits / "test.1.bundle").write_text("T_A001.txt")
    (splits / "val.1.bundle").write_text("T_B001.txt")
    notes = []
    make_folds(dataset, str(splits), notes.append)
    assert notes == [f"{splits}: not used: 'val.1.bundle'"]
    assert raygest("check", task).count("kinematics") == 1


def as_table(header, rows, separator, is_sheet):
    if is_sheet:
        return "a.xlsx", workbook([header, *rows])
    if separator == ";":
        rows = [[str(cell).replace(".", ",") for cell in row] for row in rows]
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows([header, *rows])
    return "a.csv", file.getvalue()


def timecode(seconds):
    whole, frames = divmod(round(seconds * FPS), FPS)
    return f"00:{whole // 60:02}:{whole % 60:02}:{frames:02}"


def with_gaps_as_rows(segments):
    starts = {end: "" for _, end, _ in segments if end < 60}
    return sorted((starts | {start: label for start, _, label in segments}).items())


TABLES = {
    ("start_seconds", "end_seconds", "label"): lambda s: s,
    ("Begin (ms)", "End (ms)", "Gesture"): lambda s: [
        (round(1000 * a), round(1000 * b), g) for a, b, g in s
    ],
    ("Start", "Stop", "Step"): lambda s: [(timecode(a), timecode(b), g) for a, b, g in s],
    ("start", "end", "phase"): lambda s: [
        (f"{a // 60:.0f}:{a % 60:05.2f}", f"{b // 60:.0f}:{b % 60:05.2f}", g) for a, b, g in s
    ],
    ("Start (s)", "Duration", "Action"): lambda s: [(a, round(b - a, 2), g) for a, b, g in s],
    ("label", "start_frame", "end_frame"): lambda s: [
        (g, round(FPS * a), round(FPS * b) - 1) for a, b, g in s
    ],
    ("start_seconds", "label"): with_gaps_as_rows,
    ("Frame", "Phase"): lambda s: list(enumerate(expanded(s))),
    ("Behavior", "Behavior type", "Start (s)", "Stop (s)"): lambda s: [
        (g, "STATE", a, b) for a, b, g in s
    ],
    ("Time", "Behavior", "Status"): lambda s: [
        row for a, b, g in s for row in ((a, g, "START"), (b, g, "STOP"))
    ],
}
TEXTS = {
    "jigsaws.txt": lambda s: lines([(round(FPS * a) + 1, round(FPS * b), g) for a, b, g in s], " "),
    "spaces.txt": lambda s: "start_s end_s label\n" + lines(s, "  "),
    "frames.txt": lambda s: "\n".join(expanded(s)) + "\n",
    "numbered.txt": lambda s: lines([row for row in enumerate(expanded(s)) if row[1]], "\t"),
    "headerless.csv": lines,
    "timeline.json": lambda s: label_studio(timeline(s, 50)),
    "seconds.json": lambda s: label_studio({"start": a, "end": b, "labels": [g]} for a, b, g in s),
    "a.eaf": lambda s: elan(
        [round(1000 * time) for a, b, _ in s for time in (a, b)],
        {"g": [(slots(2 * n, 2 * n + 1), g) for n, (_, _, g) in enumerate(s)]},
    ),
}
SAVED = {
    "plainly": lambda text: text.encode(),
    "on Windows": lambda text: text.replace("\r\n", "\n").replace("\n", "\r\n").encode("utf-8-sig"),
    "as UTF-16": lambda text: text.encode("utf-16"),
}


@st.composite
def segments(draw):
    """At least a fifth of the minute, and perhaps with gaps."""
    cuts = draw(st.sets(st.integers(1, FRAMES // 5 - 1), min_size=1, max_size=6))
    bounds = [0, *sorted(cut / 5 for cut in cuts), 60]
    names = st.sampled_from(["G1", "tie knot", "coupé 縫合", "2", "3 throws", ""])
    spans = [(a, b, draw(names)) for a, b in itertools.pairwise(bounds)]
    longest = max(spans, key=lambda span: span[1] - span[0])
    return [(a, b, g or "G1") for a, b, g in spans if g or (a, b, g) == longest]


@pytest.mark.parametrize("form", [*TABLES, *TEXTS], ids=str)
@settings(max_examples=12)
@given(segments(), st.sampled_from(",;\t"), st.sampled_from([*SAVED, "as a workbook"]))
def test_every_format_gives_the_same_labels_or_names_the_cause(
    tmp_path_factory, videos, form, truth, separator, saved
):
    if form in TABLES:
        name, content = as_table(form, TABLES[form](truth), separator, saved == "as a workbook")
    else:
        name, content = form, TEXTS[form](truth)
    if isinstance(content, str):
        content = SAVED.get(saved, str.encode)(content)
    folder = tmp_path_factory.mktemp("format")
    dataset = check_one(folder, videos, name, content, fps=50 if name == "timeline.json" else "")
    if not dataset.problems:
        assert labels_of(dataset) == expanded(truth)
        return
    (problem,) = dataset.problems
    causes = {
        "not UTF-8": saved == "as UTF-16",
        "without a header": name == "headerless.csv",
        "cover only": form == ("start_seconds", "label") and truth[-1][0] < 3,
        "labels": name == "numbered.txt" and truth[-1][1] < 60,  # As of a shorter video.
    }
    assert name in problem
    assert any(cause in problem for cause, applies in causes.items() if applies), problem
