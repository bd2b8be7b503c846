"""The docs' commands and programs work as they are shown."""

import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import typer

from raygest.cli import app
from raygest.config import Recipe, load_recipe, recipe_names
from raygest.space import read_space
from tests.support.commands import raygest_process
from tests.support.own_modules import EXAMPLE
from tests.support.servers import ROOT
from tests.support.training import TINY
from tests.support.videos import write_numbered

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [
        shlex.split(line, comments=True)[1:]
        for line in lines
        if line.strip().startswith("raygest ")
    ]


@pytest.fixture
def desk(manifest, tmp_path):
    """A folder with the files that the docs name, in two users' worth of videos."""
    study = Path(shutil.copytree(Path(manifest).parent, tmp_path / "study"))
    (study / "manifest.csv").write_text("\n".join(Path(manifest).read_text().splitlines()[:3]))
    (tmp_path / "recipe.toml").write_text(TINY.to_toml())
    write_numbered(tmp_path / "clip.mp4", 40)
    (tmp_path / "my_models.py").write_text(EXAMPLE)
    (tmp_path / "new").mkdir()
    write_numbered(tmp_path / "new/case.mp4", 50)
    for folder in ("truth", "predicted"):
        (tmp_path / folder).mkdir()
        shutil.copy(study / "A1.csv", tmp_path / folder)
    return tmp_path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for name, *arguments in commands(page):
        given = typer.main.get_command(app).commands[name].make_context(name, arguments).params
        if "recipe" in given:
            load_recipe(given["recipe"] or "fast", given["settings"] or ())
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link


def test_every_recipe_and_key_is_described(tmp_path):
    text = (ROOT / "docs/recipes.md").read_text()
    assert all(f"`{name}`" in text for name in recipe_names())
    assert all(
        f"| `{key}` |" in text and field.description in text
        for key, field in Recipe.model_fields.items()
    )
    (tmp_path / "space.toml").write_text(*blocks(ROOT / "docs/models.md", "toml"))
    assert len(read_space(str(tmp_path / "space.toml")).keys) == 2


def test_the_wheel_holds_the_recipes_and_templates(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    assert {
        "raygest/report/templates/page.html",
        *(f"raygest/recipes/{n}.toml" for n in recipe_names()),
    } <= set(names)


@pytest.mark.slow
def test_a_users_own_tuner(head, desk):
    program = blocks(ROOT / "docs/models.md", "python")[1]
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=desk, env=head.variables, text=True
    )
    assert re.search(r"^\{'learning_rate': 0\.00(03|1)\} \d+\.\d+$", printed, re.MULTILINE), printed


@pytest.mark.slow
def test_the_commands_run_in_the_order_of_the_manual(head, desk):
    """Searches are left to their own tests, and the commands for public data to their owners."""
    variables = head.variables | {
        "RAYGEST_HOME": str(desk / "home"),
        "RAYGEST_RECIPE": str(desk / "recipe.toml"),
    }
    pages = [
        ROOT / "README.md",
        *(
            ROOT / f"docs/{name}.md"
            for name in ("data", "recipes", "models", "reports", "training", "extending")
        ),
    ]
    for arguments in dict.fromkeys(
        tuple(arguments) for page in pages for arguments in commands(page)
    ):
        if arguments[0] != "tune" and not {"Suturing", "cholec80"} & set(arguments):
            raygest_process(*arguments, cwd=desk, env=variables)
    for page in ("models", "python"):
        program = blocks(ROOT / f"docs/{page}.md", "python")[0]
        subprocess.run([sys.executable, "-c", program], cwd=desk, env=variables, check=True)
    assert all(
        (desk / name).exists()
        for name in ("knots.onnx", "subtitles/clip.vtt", "figures/scores.tex")
    )
