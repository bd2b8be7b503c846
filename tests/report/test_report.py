import csv
import io
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from raygest import storage
from raygest.report.findings import Findings
from raygest.report.page import render
from tests.support.commands import raygest
from tests.support.runs import write_run
from tests.support.servers import require

HOSTILE = ["</script><img src=x onerror=alert(1)>", r"=SUM(A1) 50% & $x_1$ \input{a}|", "_縫合"]
VIDEOS = {f"<b>{user}{trial}": f"@{user}" for user in "ABC" for trial in "12"}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return (
        folder,
        write_run(folder / "one", VIDEOS, HOSTILE, 0.3),
        write_run(folder / "two", VIDEOS, HOSTILE, 0.1),
    )


def test_a_page_without_scores_says_why_and_names_the_problems(runs):
    results = runs[1] | {
        "summary": {},
        "videos": [],
        "unannotated": ["bare"],
        "problems": ["<b>.mp4: is empty"],
    }
    page = render([Findings("run", results, list)])
    assert (
        "<table" not in page
        and "Videos without an annotation: 1." in page
        and "&lt;b&gt;.mp4: is empty" in page
    )


@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_works_offline_in_chromium(runs, width):
    folder, results, _ = runs
    require(browser := shutil.which("chromium"), "Chromium is not installed")
    with sync_playwright() as playwright:
        page, events = (
            playwright.chromium.launch(executable_path=browser).new_page(
                viewport={"width": width, "height": 800}
            ),
            [],
        )
        page.on(
            "request",
            lambda request: (
                request.url.startswith(("file:", "data:")) or events.append(request.url)
            ),
        )
        for kind in ("pageerror", "dialog", "console"):
            page.on(kind, lambda event: events.append(event))
        page.goto((folder / "one/report.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert (
            page.evaluate("[...document.images].filter(image => image.naturalWidth).length")
            == page.locator("img").count()
            == 5
        )
        assert (
            f"{results['summary']['window']['accuracy']:.1f}"
            in page.locator("table").first.inner_text()
        )
        assert sorted(page.locator(".legend span").all_inner_texts()) == sorted(HOSTILE)
        worst_first = sorted(
            (e for e in results["videos"] if e["mode"] == "window"),
            key=lambda e: e["scores"]["accuracy"],
        )
        assert page.locator(".video b").all_inner_texts() == [
            entry["video"] for entry in worst_first
        ]

        page.locator(".video svg").first.hover()
        rows = storage.read_table(str(folder / "one/predictions.parquet")).to_pandas()
        near = rows[(rows.video == worst_first[0]["video"]) & rows.seconds.between(60.4, 61.6)]
        time, _, gesture = page.locator("#tip").text_content().partition(" ")
        assert time[:4] == "1:00" or time[:4] == "1:01"
        assert gesture in set(near.truth)
        assert not events


def test_runs_are_compared_user_by_user_and_exported_as_text(runs, tmp_path):
    folder, one, two = runs
    raygest(
        "report",
        folder / "one",
        folder / "two",
        "--out",
        tmp_path / "both.html",
        "--export",
        tmp_path,
    )
    assert "Paired differences" in (tmp_path / "both.html").read_text()
    row = next(
        r
        for r in csv.DictReader(io.StringIO((tmp_path / "differences.csv").read_text()))
        if r["Mode"] == "window"
    )
    gain = two["summary"]["window"]["accuracy"] - one["summary"]["window"]["accuracy"]
    assert 0 < float(row["Accuracy low"]) < float(row["Accuracy"]) == pytest.approx(gain, abs=1e-3)
    assert ",'@A," in (tmp_path / "differences_by_user.csv").read_text()
    assert (
        r"50\% \& \$x\_1\$ \textbackslash{}input\{a\}\textbar{}"
        in (tmp_path / "run1_gestures.tex").read_text()
    )
    assert r"\</script\>" in (tmp_path / "run1_gestures.md").read_text()
    assert len(figures := list(tmp_path.glob("*.svg"))) == 12
    assert all(
        "learning" in figure.name or "_縫合" in ElementTree.parse(figure).getroot().itertext()
        for figure in figures
    )


def test_time_and_transitions_follow_the_labels(runs):
    folder, results, _ = runs
    table = storage.read_table(str(folder / "one/predictions.parquet"))
    run = Findings("one", results, lambda: [table[:777], table[777:]])
    assert run.seconds_per_video("truth").sum(1) == pytest.approx([120] * 3)
    rows = table.to_pandas().query("mode == 'window'")
    assert run.transitions("truth").sum() == (
        rows.truth != rows.groupby("video").truth.shift()
    ).sum() - len(VIDEOS)
    assert np.trace(run.confusion()) == (rows.truth == rows.predicted).sum()


def test_published_rows_stand_beside_suturing_only(runs, tmp_path):
    write_run(tmp_path / "run", {"Suturing_B001": "B"}, ["G1", "G2"])
    for folder, expected in ((tmp_path / "run", True), (runs[0] / "one", False)):
        raygest("report", folder, "--out", tmp_path / "table.md")
        assert (
            "3D (K) + window, 10 fps | 3 s | 84.3" in (tmp_path / "table.md").read_text()
        ) == expected


def test_an_unfinished_run_is_named(tmp_path):
    assert "has no results.json" in raygest("report", tmp_path, status=2)
