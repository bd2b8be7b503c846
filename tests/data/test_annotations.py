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
        "\ufeffStart_Seconds;END SECONDS;Label\r\n0,5;61,25;tie (left)\r\n61,25;1.300,00;coupé 縫合\r\n;;\r\n",
        "Trial 3\n\nlabel\tStart (s)\tStop (s)\tnote\n coupe\u0301 縫合 \t61.25\t1,300\t\ntie\xa0 (left)\t.5\t61.25\tx",
        'start,end,gesture\r00:00:00.500,0:01:01.25,"tie (left)"\r01:01.25,00:21:40,coupé 縫合\r',
        'sep=,\nstartTime, endTime, label\n"0,5", "61,25", tie (left)\n# done\n"61,25", 1 300, coupé 縫合\n',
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
            [f"{frame / fps:.3f}".replace(".", mark), f"{(frame + 1) / fps:.3f}".replace(".", mark), f'"{label}"']
        )
        for frame, label in enumerate(labels)
        if label
    ]
    random.shuffle(rows)
    frames = np.arange(len(labels))
    assert read(HEADER.replace(",", separator) + "\n".join(rows)).labels_at(frames, frames / fps).tolist() == labels
