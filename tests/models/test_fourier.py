import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from raygest.models import temporal_networks
from raygest.models.ops.fourier import convolve_by_fft
from raygest.models.temporal import TEMPORAL_MODELS
from tests.support.numerics import gradients, relative_error


@given(batch=st.integers(1, 2), length=st.integers(1, 200), frames=st.integers(1, 500))
def test_it_equals_the_stock_convolution(batch, length, frames):
    torch.manual_seed(0)
    x = torch.randn(batch, 3, frames + length - 1).double()
    weight = torch.randn(2, 3, length).double()
    bias = torch.randn(2).double()
    torch.testing.assert_close(convolve_by_fft(x, weight, bias), F.conv1d(x, weight, bias))


@pytest.mark.parametrize("name", ["st_cnn", "tcn_75", "state_tcn"])
def test_the_long_networks_get_the_stock_gradients(name, monkeypatch):
    network = TEMPORAL_MODELS[name].build(4, 3).double()
    x = torch.randn(1, 4, 301).double()

    def step():
        torch.manual_seed(0)
        network.zero_grad()
        return gradients(network(x), network)

    got = step()
    monkeypatch.setattr(temporal_networks, "is_faster_by_fft", lambda x, weight: False)
    expected = step()
    assert not torch.equal(got["output"], expected["output"]), "both took the same path"
    assert all(relative_error(got[key], expected[key]) < 1e-9 for key in expected)


def test_no_rounding_reaches_past_the_look_ahead_of_a_prediction():
    design = TEMPORAL_MODELS["st_cnn"]
    network = design.build(4, 3).eval()
    x = torch.randn(1, 4, 400)
    changed = x.clone()
    changed[:, :, 300:] = 1e6
    settled = 300 - design.frames_ahead
    assert torch.equal(network(x)[:, :, :settled], network(changed)[:, :, :settled])
