"""Without a GPU the kernels run in Triton's interpreter, and are compiled but not launched."""

import copy
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch

from raygest.device.hardware import Hardware
from raygest.models.ops.norm import BatchNorm
from raygest.models.ops.stem import folded_stem, norm_and_pool
from tests.support.numerics import (
    SHAPES,
    gradients,
    relative_error,
    resnet3d,
    stock_stem,
    trained_looking,
)
from tests.support.training import CPU, TINY, fold_job, take_steps

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
COMPILE_FOR_GPUS = """
import triton
from triton.backends.compiler import GPUTarget
from raygest.models.ops import kernels

sizes = {"H": 112, "W": 112, "C": 128, "ROWS": 16, "LANES": 128}
for kernel, types in [
    (kernels.forward_kernel, "*bf16 *fp32 *bf16 *fp32 *i8 i32"),
    (kernels.backward_kernel, "*bf16 *i8 *bf16 *fp32 *bf16 i32"),
]:
    signature = dict(zip(kernel.arg_names, types.split() + ["constexpr"] * len(sizes)))
    source = triton.compiler.ASTSource(kernel, signature, sizes)
    assert triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]
"""


@pytest.fixture
def fused(monkeypatch):
    kernels = pytest.importorskip("raygest.models.ops.kernels")
    if DEVICE == "cpu":
        monkeypatch.setattr(
            kernels, "VALUES_PER_PROGRAM", 1 << 17
        )  # The interpreter is slow to start a program.
    return kernels.fused_norm_and_pool


@pytest.mark.parametrize(("batch", "size"), SHAPES)
def test_the_fused_stem_equals_stock_layers(fused, batch, size):
    network = trained_looking(resnet3d(2, width=4))
    exact, x = copy.deepcopy(network).double(), torch.randn(batch, 3, 16, size, size)
    network.to(DEVICE)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        got = gradients(
            folded_stem(x.to(DEVICE), network.conv1.weight, network.bn1, fused), network
        )
    expected = gradients(stock_stem(x.double(), exact.conv1.weight, exact.bn1), exact)
    assert all(relative_error(got[name], expected[name]) < 2e-3 for name in expected)
    assert relative_error(network.bn1.running_var, exact.bn1.running_var) < 1e-5


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_odd_shapes_and_ties_in_half_precision(fused, dtype, compiled):
    norm = trained_looking(BatchNorm(3))
    exact = copy.deepcopy(norm).double()
    y = (4 * torch.randn(3, 9, 7, 6)).round().to(DEVICE, dtype).requires_grad_()
    wide = y.detach().cpu().double().requires_grad_()
    finish = partial(fused, norm=norm.to(DEVICE))
    finish = torch.compile(finish, backend="aot_eager", fullgraph=True) if compiled else finish
    got, expected = (
        gradients(finish(y), norm, y),
        gradients(norm_and_pool(wide, exact), exact, wide),
    )
    assert all(relative_error(got[name], expected[name]) < 1e-2 for name in expected)


def test_the_kernels_compile_for_an_h100(tmp_path):
    pytest.importorskip("triton")
    variables = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", COMPILE_FOR_GPUS], env=variables, check=True)


@pytest.mark.slow
def test_training_on_real_video_follows_the_plain_path(fused, reference, tmp_path):
    task = reference / "jigsaws/Suturing"
    rows = [
        f"{task}/video/Suturing_{user}004_capture1.avi,{task}/transcriptions/Suturing_{user}004.txt,{user}"
        for user in "CF"
    ]
    (tmp_path / "manifest.csv").write_text("\n".join(["video,annotation,user", *rows]))
    keys = {
        "size": 32,
        "width": 8,
        "epochs": 15,
        "batch_size": 5,
        "learning_rate": 1e-4,
        "kernels": "triton",
    }
    job = fold_job(tmp_path, tmp_path / "fold", TINY.updated(keys), "C")
    plain = np.array(take_steps(job, CPU, 16, stock=True).losses)
    for hardware in (CPU, Hardware(torch.device(DEVICE), folded_stem=True)):
        errors = np.abs(take_steps(job, hardware, 16).losses / plain - 1)
        assert (
            errors[0] < 5e-3 and errors.mean() < 0.03
        )  # Adam amplifies rounding from step to step.
