import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from raygest.data.annotations import read_annotation
from raygest.errors import InputError

HEADER = "start_seconds,end_seconds,label\n"
CLEAN = [(0.5, 61.25, "tie (left)"), (61.25, 1300.0, "coupé 縫合")]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("annotations")

    def read(text, name="a.csv"):
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_annotation(str(folder / name))

    return read


def spans(annotation):
    return [segment[:3] for segment in annotation.segments]


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "0.5,61.25,tie (left)\n61.25,1300,coupé 縫合\n",
        "\ufeffStart_Seconds;END SECONDS;Label\r\n"
        "0,5;61,25;tie (left)\r\n61,25;1.300,00;coupé 縫合\r\n;;\r\n",
        "Trial 3\n\nlabel\tStart (s)\tStop (s)\tnote\n"
        " coupe\u0301 縫合 \t61.25\t1,300\t\ntie\xa0 (left)\t.5\t61.25\tx",
        'start,end,gesture\r00:00:00.500,0:01:01.25,"tie (left)"\r01:01.25,00:21:40,coupé 縫合\r',
        "sep=,\nstartTime, endTime, label\n"
        '"0,5", "61,25", tie (left)\n# done\n"61,25", 1 300, coupé 縫合\n',
    ],
)
def test_tables_as_people_save_them(read, text):
    assert spans(read(text)) == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "0,2,a\n\n1,3,b\n", r"a.csv, line 4: 'b' overlaps 'a' \(line 2\)"),
        (HEADER + "3,2,a\n", "line 2: the segment does not end after it starts"),
        (HEADER + "-1,2,a\n", "line 2: the segment starts before the video"),
        (HEADER + "0,2,\n", "line 2: the label is empty"),
        (HEADER + "0,nan,a\n", "line 2: the end 'nan' is neither seconds nor hh:mm:ss"),
        (HEADER + "0,1e99,a\n", "line 2: past the limit"),
        (HEADER + "0,5,1,5,a\n", "line 2: more cells than the header"),
        (HEADER + '0,"1,234",a\n', "line 2: the end '1,234' could be thousands or a fraction"),
        (HEADER + '0,1,"a\n1,2,b\n', "line 2: a cell spans several lines"),
        ('start_s,end_s,label,note\n0,1,a,"slow\n1,2,b,\n', "line 2: a cell spans several lines"),
        ("start_s,end_s,phase,action\n0,1,a,b\n", "could be 'phase' or 'action'"),
        (
            "video,start_s,end_s,label\na.mp4,0,1,a\nb.mp4,2,3,b\n",
            "holds the labels of several videos",
        ),
        (
            "Time offset (s),Time,Behavior,Behavior type\n10,11,a,START\n10,12,a,STOP\n",
            "time offset",
        ),
        (HEADER, "no labelled segments"),
        ("start,end,label\n0,30,a\n", "could be seconds or frames"),
        ("from,to,what\n0,30,a\n", "no header with the columns"),
        (HEADER.encode() + "0,1,é".encode("cp1252"), "line 2: not UTF-8"),
    ],
)
def test_what_is_ambiguous_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_frames_are_counted_as_each_format_does(read):
    expected = [(2, 5, "G1"), (7, 8, "G2")]
    assert spans(read("3 5 G1 \r\n8\t8\tG2\n", "a.txt")) == expected
    assert spans(read("start_frame,end_frame,label\n2,4,G1\n7,7,G2\n")) == expected
    assert spans(read("\n\nG1\nG1 \nG1\n\n\nG2\n", "a.txt")) == expected


def test_a_stray_line_in_a_transcription_is_named(read):
    with pytest.raises(InputError, match="line 2: expected 'first last label', found '6 G2'"):
        read("1 5 G1\n6 G2\n", "a.txt")


@given(
    st.lists(st.sampled_from(["", "a", "b c", "=1;2,3"]), min_size=1, max_size=60).filter(any),
    st.sampled_from([25, 30000 / 1001, 60]),
    st.sampled_from(",;\t"),
    st.randoms(),
)
def test_labels_survive_a_table_in_milliseconds(read, labels, fps, separator, random):
    mark = "," if separator == ";" else "."
    rows = [
        separator.join(
            [
                f"{frame / fps:.3f}".replace(".", mark),
                f"{(frame + 1) / fps:.3f}".replace(".", mark),
                f'"{label}"',
            ]
        )
        for frame, label in enumerate(labels)
        if label
    ]
    random.shuffle(rows)
    frames = np.arange(len(labels))
    assert (
        read(HEADER.replace(",", separator) + "\n".join(rows))
        .labels_at(frames, frames / fps)
        .tolist()
        == labels
    )


ELAN = """<?xml version="1.0" encoding="UTF-8"?>{doctype}
<ANNOTATION_DOCUMENT><HEADER><MEDIA_DESCRIPTOR TIME_ORIGIN="1000"/></HEADER>
<TIME_ORDER><TIME_SLOT TIME_SLOT_ID="t1" TIME_VALUE="500"/>\
<TIME_SLOT TIME_SLOT_ID="t2" TIME_VALUE="2000"/></TIME_ORDER>
<TIER TIER_ID="empty"/><TIER TIER_ID="gestures"><ANNOTATION>
<ALIGNABLE_ANNOTATION ANNOTATION_ID="a1" TIME_SLOT_REF1="t1" TIME_SLOT_REF2="t2">
<ANNOTATION_VALUE>{label}</ANNOTATION_VALUE>
</ALIGNABLE_ANNOTATION></ANNOTATION></TIER></ANNOTATION_DOCUMENT>"""


def test_elan_times_are_those_of_the_video_and_entities_are_never_expanded(read):
    assert spans(read(ELAN.format(doctype="", label="cut &amp; tie"), "a.eaf")) == [
        (1.5, 3, "cut & tie")
    ]
    with pytest.raises(InputError, match="XML entities"):
        read(ELAN.format(doctype='<!DOCTYPE a [<!ENTITY e "x">]>', label="&e;"), "a.eaf")


def test_boris_pairs_starts_with_stops(read):
    events = (
        "Time,Subject,Behavior,Status\n"
        "1.5,x,cut,START\n2,x,look,POINT\n3,x,tie,START\n3,x,cut,STOP\n"
    )
    assert spans(read(events + "4,x,tie,STOP\n")) == [(1.5, 3, "cut"), (3, 4, "tie")]
    assert spans(read((events + "4.250,x,tie,STOP").replace("1.5", "1.500").replace(",", ";")))[
        1
    ] == (3, 4.25, "tie")
    with pytest.raises(InputError, match="line 4: 'tie' starts and never stops"):
        read(events)
    with pytest.raises(InputError, match="time offset"):
        read("Time offset (s),0.5\n" + events)


def test_cholec80_in_both_forms(read):
    expected = [(0, 50, "Preparation"), (50, 75, "ClippingCutting")]
    official = "Frame\tPhase\n" + "".join(f"{n}\t{expected[n >= 50][2]}\n" for n in range(75))
    assert (
        spans(read(official, "a.txt"))
        == spans(read("0\t0\n25\t0\n50\t2\n", "video01-phase.txt"))
        == expected
    )
    assert (
        spans(
            read(
                'Case 1\n"Note","Phase","Frame"\n'
                "x,Preparation,0.0\n,Preparation,25\n,ClippingCutting,5E+01"
            )
        )
        == expected
    )
    with pytest.raises(InputError, match="line 1: several columns"):
        read("Preparation\t0\n", "a.txt")


def test_ms_tcn_numbers_and_results(tmp_path):
    (tmp_path / "groundTruth").mkdir()
    (tmp_path / "mapping.txt").write_text("0 SIL\n1 cut\n")
    (tmp_path / "groundTruth/a.txt").write_text("0\n1\n1\n")
    (tmp_path / "a").write_text("### Frame level recognition: ###\nSIL cut cut")
    for name in ("groundTruth/a.txt", "a"):
        assert spans(read_annotation(str(tmp_path / name))) == [(0, 1, "SIL"), (1, 3, "cut")]


def test_a_label_studio_export_serves_each_video(tmp_path):
    def task(video, *submissions):
        regions = [
            {
                "from_name": "g",
                "value": {"ranges": [{"start": 1, "end": n}], "timelinelabels": ["cut"]},
            }
            for n in submissions
        ]
        return {
            "data": {"video": video},
            "annotations": [{"id": n, "result": [r]} for n, r in enumerate(regions)],
        }

    export = tmp_path / "export.json"
    export.write_text(
        json.dumps([task("/data/upload/3/0a1b2c3d-one.mp4", 5), task("s3://b/my%20two.mp4", 7, 9)])
    )
    assert spans(read_annotation(str(export), video="videos/one.mp4")) == [(0, 5, "cut")]
    assert spans(read_annotation(str(export), "g/1", "my two.mp4")) == [(0, 9, "cut")]
    with pytest.raises(InputError, match="several tiers; name one of 'g/0', 'g/1'"):
        read_annotation(str(export), video="my two.mp4")
    export.write_text(json.dumps([task("one.mp4", 5)]))
    with pytest.raises(InputError, match=r"has no labels for two\.mp4"):
        read_annotation(str(export), video="two.mp4")


@given(
    st.text(st.sampled_from(list('01 \t\n,;.:-"#aG[]{}<>')), max_size=40),
    st.sampled_from(["", HEADER, "Time,Behavior,Status\n"]),
    st.sampled_from(["a.txt", "a.csv", "a.json", "a.eaf"]),
)
def test_any_text_is_read_or_refused_by_name(read, text, header, name):
    try:
        assert read(header + text, name).segments
    except InputError as error:
        assert name in str(error)


@pytest.mark.parametrize(
    ("name", "tier", "count", "first", "last"),
    [
        ("mstcn/groundTruth/P16_cam01_P16_cereals.txt", "", 4, (0, 9, "SIL"), (474, 544, "SIL")),
        ("mstcn/groundTruth/P16_cam01_P16_tea.txt", "", 4, (0, 3, "SIL"), (262, 362, "SIL")),
        (
            "cholec80/video78-phase.txt",
            "",
            7,
            (0, 1100, "Preparation"),
            (17350, 18500, "GallbladderRetraction"),
        ),
        ("elan/test.eaf", "marker", 3, (0.83, 5.2), (16.523, 17.57)),
        ("elan/test.eaf", "Person1 (Utterance)", 8, (1.04, 2.33), (16.615, 17.485)),
        ("elan/test.eaf", "Person1 (Chunk)", 12, (1.04, 2.33), (16.615, 17.485)),
        ("elan/test.eaf", "Person1 (ChunkLanguage)", 12, (1.04, 2.33), (16.615, 17.485)),
        ("elan/test.eaf", "Person1 (Language)", 8, (1.04, 2.33), (16.615, 17.485)),
        ("boris/test_export_events_tabular.csv", "", 4, (3.3, 7.75, "s"), (38.425, 46.1, "s")),
    ],
)
def test_real_files_of_other_tools(reference, name, tier, count, first, last):
    found = spans(read_annotation(str(reference / "formats" / name), tier))
    assert (len(found), found[0][: len(first)], found[-1][: len(last)]) == (count, first, last)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("elan/test.eaf", "has several tiers"),
        ("boris/test_export_aggregated_events_test_full_1.tsv", r"line \d+: a second media file"),
        ("label_studio/test_timeline_labels_1.json", "region 2: .* overlaps"),
    ],
)
def test_real_files_that_are_ambiguous(reference, name, cause):
    with pytest.raises(InputError, match=cause):
        read_annotation(str(reference / "formats" / name))


@pytest.mark.parametrize("text", ["1,30,G1\n", "0.0 4.2 reach\n", "00:01;00:09;cut\n"])
def test_segments_without_a_header_are_refused(read, text):
    with pytest.raises(InputError, match="segments without a header"):
        read(text, "a.txt")


def test_odd_ends_of_files_and_cells(read):
    listed = read("Label\ntie\ntie\u200e\n\x1b[1mtie\x1b[0m\n\n\n", "a.txt")
    assert (spans(listed), listed.lengths) == ([(0, 3, "tie")], range(3, 6))
    assert spans(read("start_frame;end_frame;label\n1.000;1.499;#1\n")) == [(1000, 1500, "#1")]
