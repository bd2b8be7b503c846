import pytest
import torch

from raygest import storage
from raygest.config import load_recipe
from raygest.device.hardware import has_usable_gpu
from raygest.runs import recipe_choice
from raygest.runs.folder import claim
from raygest.runs.recipe_choice import choice_with_a_run, recipe_choices


def settings_under(recipe):
    return {"recipe": recipe.model_dump(), "data": "these videos"}


def chosen(name=None, settings=(), out=None, has_data=True):
    choices = recipe_choices(name, settings, has_data=has_data, out=out and str(out))
    return choice_with_a_run(choices, settings_under)


def begin(name, out=None, **changes):
    settings = settings_under(load_recipe(name)) | changes
    with claim(out and str(out), name, settings) as run:
        return run


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setattr(recipe_choice, "has_usable_gpu", lambda: False)


def test_the_default_suits_the_machine(monkeypatch):
    assert (chosen().name, chosen().note) == ("light", recipe_choice.NO_GPU)
    assert (chosen("fast").name, chosen("fast").note) == ("fast", "")
    assert chosen(has_data=False).name == "demo"
    with monkeypatch.context() as on_a_cluster:
        on_a_cluster.setenv("RAY_ADDRESS", "127.0.0.1:6379")
        assert chosen().name == "fast"
    monkeypatch.setattr(recipe_choice, "has_usable_gpu", lambda: True)
    assert (chosen().name, chosen().note) == ("fast", "")
    monkeypatch.setenv("RAYGEST_RECIPE", "quick")
    assert chosen().name == "quick"


@pytest.mark.parametrize(
    ("capability", "is_usable"), [((7, 0), False), ((7, 5), True), ((12, 1), True)]
)
def test_a_gpu_that_torch_has_no_kernels_for_is_not_usable(monkeypatch, capability, is_usable):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_120", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    assert has_usable_gpu() == is_usable


def test_a_named_folder_keeps_its_recipe_unless_another_is_named(tmp_path):
    begin("quick", tmp_path / "run")
    assert chosen(out=tmp_path / "run").recipe == load_recipe("quick")
    assert chosen(out=tmp_path / "run", settings=["seed=1"]).recipe.seed == 1  # So it is refused.
    assert chosen("fast", out=tmp_path / "run").recipe == load_recipe("fast")
    assert chosen(out=tmp_path / "new").name == "light"


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_a_run_that_began_on_another_kind_of_machine_is_finished(place, request, monkeypatch):
    if place == "s3":
        monkeypatch.setenv("RAYGEST_HOME", request.getfixturevalue("bucket"))
    begin("fast", data="other videos")
    storage.write_bytes(begin("fast", data="damaged").path("run.json"), b"{")
    assert chosen().name == "light"
    run = begin("fast")
    assert (chosen().name, chosen().note) == ("fast", recipe_choice.RESUMED.format("fast", "light"))
    assert chosen(settings=["seed=1"]).name == "light"
    storage.write_bytes(run.path("results.json"), b"{}")
    assert chosen().name == "light"


@pytest.mark.parametrize(
    "settings",
    [["bootstrap=true"], ["fps=10", "modes=window_5fps"], ["init=kinetics.pth"], ["network=2d"]],
)
def test_settings_that_are_for_the_3d_recipe_get_it(settings):
    choice = chosen(settings=settings)
    assert choice.recipe == load_recipe("fast", settings)
    assert "The recipe is fast" in choice.note


def test_a_model_to_start_from_gets_the_recipe_of_its_network(trained):
    assert chosen(settings=[f"init={trained.folder}/model"]).name == "fast"


def test_a_new_run_on_the_centre_is_not_taken_for_an_old_one():
    begin("quick", recipe=load_recipe("quick", as_in_0_1=True).model_dump())
    assert chosen("quick").recipe.region == "whole"
