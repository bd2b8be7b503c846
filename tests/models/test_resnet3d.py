import copy
from dataclasses import replace

import pytest
import torch
from torch import nn

from raygest.config import Recipe
from raygest.models.ops.convolution import Conv, as_matrix_product, winograd_in_time
from raygest.models.ops.norm import BatchNorm
from raygest.models.ops.stem import folded_stem, plain_stem
from tests.support.numerics import (
    SHAPES,
    gradients,
    relative_error,
    resnet3d,
    stock_stem,
    trained_looking,
)
from tests.support.training import CPU


@pytest.mark.parametrize(("shortcut", "parameters"), [("A", 33_086_410), ("B", 33_260_234)])
def test_the_network_is_the_papers(shortcut, parameters):
    with torch.device("meta"):
        network = resnet3d(10, shortcut=shortcut)
        assert network(torch.empty(2, 3, 16, 224, 224)).shape == (2, 10, 16)
    assert sum(parameter.numel() for parameter in network.parameters()) == parameters


@pytest.mark.parametrize("stem", [plain_stem, folded_stem])
@pytest.mark.parametrize(("batch", "size"), [*SHAPES, (2, 34)])
def test_the_stems_equal_stock_layers(stem, batch, size):
    network = trained_looking(resnet3d(2, width=4)).double()
    exact, x = copy.deepcopy(network), torch.randn(batch, 3, 16, size, size).double()
    got = gradients(stem(x, network.conv1.weight, network.bn1), network)
    expected = gradients(stock_stem(x, exact.conv1.weight, exact.bn1), exact)
    assert set(got) == {"output", "conv1.weight", "bn1.weight", "bn1.bias"}
    assert all(relative_error(got[name], expected[name]) < 1e-9 for name in got)
    torch.testing.assert_close(network.bn1.running_var, exact.bn1.running_var)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize(("batch", "size"), [(3, 32), (1, 112)])
def test_every_layer_agrees_with_float64(dtype, tolerance, batch, size):
    """Layer by layer, so that the error of one cannot hide among the rounding of the others."""
    if dtype == torch.bfloat16 and size > 32 and not torch.cpu._is_avx512_bf16_supported():
        size = 48  # Emulated bf16 is very slow.
    network, inputs = trained_looking(resnet3d(10, width=32 if size > 32 else 64)), {}
    for module in network.modules():
        module.register_forward_pre_hook(
            lambda module, arguments: inputs.__setitem__(module, arguments[0].clone())
        )
    with torch.no_grad():
        network(torch.randn(batch, 3, 16, size, size))
    layers = [
        (n, m)
        for n, m in network.named_modules()
        if isinstance(m, Conv | BatchNorm | nn.ConvTranspose1d)
    ]
    assert len(layers) == 41
    for name, layer in layers[1:]:  # The first convolution is the stem's.
        x = inputs[layer].to(dtype).requires_grad_()
        wide, exact = x.detach().double().requires_grad_(), copy.deepcopy(layer).double()
        exact.stock = True
        with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            y = layer(x)
        got, expected = gradients(y, layer, x), gradients(exact(wide), exact, wide)
        for key in expected:
            assert relative_error(got[key], expected[key]) < tolerance, (name, key)


@pytest.mark.parametrize("fold", [False, True])
@pytest.mark.parametrize(
    ("size", "stride", "shortcut", "width"),
    [
        (112, 1, "B", 4),
        (160, 2, "A", 4),
        pytest.param(224, 1, "B", 4, marks=pytest.mark.slow),
        (18, 3, "B", 32),
    ],
)
def test_sliding_equals_whole_snippets(fold, size, stride, shortcut, width):
    network = trained_looking(resnet3d(3, width, shortcut)).eval()
    frames = torch.randn(15 * stride + 3, size, size, 3)
    recipe = Recipe(size=size, width=width, store_fps=5 * stride, fps=5 * stride)
    sliding = network.sliding(recipe, replace(CPU, folded_stem=fold))
    with torch.no_grad():
        sliding(frames[-2:])  # The end of another video must leave no trace.
        sliding.restart(frames[0])
        got = torch.cat([sliding(part)[0] for part in frames.split([1, 7, len(frames) - 8])])
        ends = torch.tensor([0, 5, len(frames) - 1])
        snippets = frames[(ends[:, None] - stride * torch.arange(15, -1, -1)).clamp(min=0)]
        for module in network.double().modules():
            module.stock = True
        assert relative_error(got[ends], network(snippets.double().permute(0, 4, 1, 2, 3))) < 1e-4


@pytest.mark.parametrize(("batch", "size"), SHAPES)
@pytest.mark.parametrize(
    ("frames", "shrink", "stride"), [(16, 4, 1), (4, 16, 1), (4, 16, 2), (2, 32, 1)]
)
def test_the_cpus_convolutions_equal_the_stock_one(batch, size, frames, shrink, stride):
    conv, side = nn.Conv3d(5, 6, 3, stride, 1), -(-size // shrink)
    exact, x = (
        copy.deepcopy(conv).double(),
        torch.randn(batch, 5, frames, side, side, requires_grad=True),
    )
    wide = x.detach().double().requires_grad_()
    is_small = frames <= 2 * stride
    y = (
        as_matrix_product(x, conv.weight, conv.bias, stride)
        if is_small
        else winograd_in_time(x, conv.weight, conv.bias)
    )
    got, expected = gradients(y, conv, x), gradients(exact(wide), exact, wide)
    assert all(relative_error(got[name], expected[name]) < 1e-4 for name in expected)
