import dataclasses
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from raygest.config import load_recipe
from raygest.device.hardware import Hardware
from raygest.models.motion import LightCnn
from raygest.models.normalisation import IMAGENET
from raygest.models.ops.stem import folded_stem
from raygest.training.augmentation import jitter_colour, mix_planes, mixup, warp, warp_planes
from raygest.training.step import Step, learning_rate, summed_loss, targets
from raygest.training.worker import ProcessGroup
from tests.support.numerics import relative_error
from tests.support.training import CPU, TINY, fold_job, on_workers, take_steps


def test_the_loss_is_the_papers():
    logits, classes = torch.randn(4, 10, 16), torch.randint(10, (4, 16))
    classes[0, :5] = -1
    each = F.cross_entropy(logits, classes, reduction="none", ignore_index=-1)
    expected = (each * torch.arange(1, 17) ** 2 / 1496).sum()
    torch.testing.assert_close(summed_loss(logits, targets(classes, 10, 0), "recent"), expected)
    smoothed = (
        F.cross_entropy(logits, classes, reduction="sum", ignore_index=-1, label_smoothing=0.1) / 16
    )
    torch.testing.assert_close(summed_loss(logits, targets(classes, 10, 0.1), "equal"), smoothed)


def test_the_papers_rate_falls_by_five_every_fifty_epochs():
    paper = load_recipe("paper")
    rates = [learning_rate(paper, epoch * 94) for epoch in (0, 49, 50, 99, 100, 249)]
    assert rates == pytest.approx([2.5e-4, 2.5e-4, 5e-5, 5e-5, 1e-5, 4e-7])


def test_a_crop_is_cut_where_the_plan_says():
    pixels = torch.randint(256, (1, 2, 32, 32, 3), dtype=torch.uint8)
    affine, colour = (
        torch.tensor([[[0.5, 0, 0.25], [0, 0.5, -0.5]]]),
        torch.tensor([[[2.0, 1, 1], [0, 0, 3]]]),
    )
    expected = (
        pixels[:, :, :16, 12:28] / 255 - torch.tensor([0.485, 0.456, 0.406])
    ) / torch.tensor([0.229, 0.224, 0.225])
    torch.testing.assert_close(IMAGENET(pixels[:, :, :16, 12:28]), expected)
    snippets = jitter_colour(IMAGENET(warp(pixels, affine, 16), axis=2), colour)
    torch.testing.assert_close(snippets.movedim(2, -1), expected * colour[0, 0] + colour[0, 1])


def test_planes_that_are_made_before_the_warp_are_those_made_after_it():
    torch.manual_seed(0)
    network = LightCnn(load_recipe("light"), gestures=3)
    pixels = torch.randint(256, (4, 5, 20, 20, 3), dtype=torch.uint8)
    affine, colour = torch.randn(2, 4, 2, 3)

    def planes_of(snippets):
        coloured = jitter_colour(network.normalisation(snippets, axis=2), colour)
        return network.planes(coloured.transpose(1, 2))

    before = warp_planes(mix_planes(pixels, planes_of), affine, 16)
    torch.testing.assert_close(before, planes_of(warp(pixels, affine, 16)), atol=1e-4, rtol=0)


class PlainLight(LightCnn):
    """A user's subclass, which counts its calls."""

    calls = 0

    def features(self, snippets):
        self.calls += 1
        return super().features(snippets)


def test_a_subclass_of_a_motion_network_trains_through_its_own_methods_to_the_same_loss():
    recipe = load_recipe("light")
    batch = {
        "pixels": torch.randint(256, (4, 5, 48, 48, 3), dtype=torch.uint8),
        "classes": torch.randint(3, (4, 1)),
        "affine": torch.randn(4, 2, 3),
        "colour": torch.randn(4, 2, 3),
        "blend": torch.rand(4),
    }
    losses = []
    for kind in (LightCnn, PlainLight):
        torch.manual_seed(0)
        network = kind(recipe, gestures=3)
        losses.append(float(Step(network, recipe, CPU, ProcessGroup())(batch, rate=0)))
    assert network.calls == 1
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_mixup_blends_neighbours():
    assert mixup(torch.tensor([0.0, 10, 20]), torch.tensor([0.1, 0.5, 0.3])).tolist() == [1, 5, 20]


@pytest.mark.parametrize(
    ("generation", "dtype", "compiled"),
    [(6, torch.float32, False), (7, torch.float16, False), (9, torch.bfloat16, True)],
)
def test_a_gpu_gets_the_best_that_it_supports(generation, dtype, compiled, monkeypatch):
    monkeypatch.setattr("raygest.device.hardware.triton_can_build", lambda: True)
    hardware = Hardware.for_gpu(torch.device("cuda"), generation, "auto")
    assert (hardware.dtype, hardware.compiled, hardware.folded_stem) == (dtype, compiled, True)


@pytest.mark.parametrize(("workers", "batch", "folded"), [(2, 6, False), (3, 7, True)])
@pytest.mark.integration
def test_a_step_is_the_same_for_any_number_of_workers(manifest, tmp_path, workers, batch, folded):
    job = fold_job(manifest, tmp_path / "fold", TINY.updated({"batch_size": batch, "size": 32}))
    alone = take_steps(job, CPU, 1)
    for shared in on_workers(
        workers, take_steps, job, dataclasses.replace(CPU, folded_stem=folded), 1
    ):
        assert shared.losses == pytest.approx(alone.losses, rel=1e-5)
        for name, gradient in alone.gradients.items():
            assert relative_error(shared.gradients[name], gradient) < 2e-3, name
        for name, tensor in alone.state.items():
            # Adam's first step is the gradient's sign, which rounding decides near zero.
            assert torch.isclose(shared.state[name], tensor, atol=1e-5).float().mean() > 0.99, name
            assert "running" not in name or torch.allclose(shared.state[name], tensor, atol=1e-5), (
                name
            )


@pytest.mark.integration
def test_the_gpus_path_follows_the_plain_one_on_the_cpu(manifest, tmp_path):
    """Compiled whole, with the folded stem and statistics shared by two workers."""
    job = fold_job(manifest, tmp_path / "fold")
    tuned = dataclasses.replace(CPU, folded_stem=True, compiled=True)
    for result in on_workers(2, take_steps, job, tuned, 4, "aot_eager", True):
        assert result.losses == pytest.approx(take_steps(job, CPU, 4).losses, rel=2e-2)
        assert result.graph_breaks == 0


def half_precision_errors(job, dtype):
    """In the gradients and in the weights' change. fp16 skips steps until its loss scale fits."""
    half = dataclasses.replace(CPU, dtype=dtype, folded_stem=True)
    start = take_steps(job, CPU, 0)

    def flat(tensors):
        return torch.cat([tensors[name].flatten() for name in start.gradients])

    with patch("torch.amp.GradScaler", partial(torch.amp.GradScaler, init_scale=256)):
        first = take_steps(job, half, 1)
    plain = take_steps(job, CPU, 1)
    change = flat(first.state) - flat(start.state)
    assert first.losses == pytest.approx(plain.losses, rel=2e-2)
    return (
        relative_error(flat(first.gradients), flat(plain.gradients)),
        relative_error(change, flat(plain.state) - flat(start.state)),
    )


@pytest.mark.parametrize(
    ("dtype", "most"), [(torch.bfloat16, (0.5, 0.8)), (torch.float16, (0.2, 0.5))]
)
def test_half_precision_follows_the_plain_path(manifest, tmp_path, dtype, most, monkeypatch):
    """Adam's first change is the gradient's sign. With no update at all, its error is 1."""
    job = fold_job(manifest, tmp_path / "fold", TINY.updated({"size": 32, "width": 8}))
    errors = half_precision_errors(job, dtype)
    assert np.less(errors, most).all(), errors

    def stem_with_a_wrong_gradient(x, weight, norm):
        return folded_stem(x, 2 * weight.detach() - weight, norm)

    monkeypatch.setattr("raygest.models.resnet3d.folded_stem", stem_with_a_wrong_gradient)
    assert half_precision_errors(job, dtype)[0] > most[0]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("kernels", ["torch", "triton"])
def test_a_compiled_graph_follows_the_plain_path(manifest, tmp_path, kernels):
    """In the first gradients, and in the weights' change over 3 direct steps and 7 replays."""
    keys = {"size": 64, "width": 8, "epochs": 6, "learning_rate": 1e-5, "kernels": kernels}
    job = fold_job(manifest, tmp_path / "fold", TINY.updated(keys))
    gpu = Hardware.best("cuda", precision="fp32")

    def flat(tensors):
        return torch.cat([tensors[name].cpu().flatten() for name in start.gradients])

    start = take_steps(job, CPU, 0)
    first, tenth = take_steps(job, gpu, 1), take_steps(job, gpu, 10)
    plain_first, plain_tenth = take_steps(job, CPU, 1), take_steps(job, CPU, 10)
    assert relative_error(flat(first.gradients), flat(plain_first.gradients)) < 2e-2
    change = flat(tenth.state) - flat(start.state)
    assert relative_error(change, flat(plain_tenth.state) - flat(start.state)) < 0.2
    assert tenth.losses == pytest.approx(plain_tenth.losses, rel=1e-2)


@pytest.mark.slow
def test_inductor_compiles_the_gpus_path_for_two_workers(manifest, tmp_path):
    job, tuned = (
        fold_job(manifest, tmp_path / "fold"),
        dataclasses.replace(CPU, folded_stem=True, compiled=True),
    )
    for result in on_workers(2, take_steps, job, tuned, 3, "inductor", True):
        assert result.losses == pytest.approx(take_steps(job, CPU, 3).losses, rel=2e-2)
