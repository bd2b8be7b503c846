import torch
import torch.nn.functional as F

from raygest.models.ops.norm import BatchNorm

SHAPES = [(3, 112), (1, 160), (1, 224)]  # Batch and size.


def trained_looking(network):
    """Batch norm with uneven statistics and scales of both signs, where a new network has ones and zeros."""
    torch.manual_seed(0)
    with torch.no_grad():
        for module in network.modules():
            if isinstance(module, BatchNorm):
                module.weight.normal_(0.3, 1)
                module.bias.normal_(0, 0.3)
                module.running_mean.normal_(0, 0.1)
                module.running_var.uniform_(0.5, 1.5)
            elif hasattr(module, "reset_parameters"):
                module.reset_parameters()
    return network


def stock_stem(x, weight, norm):
    y = F.conv3d(x, weight, None, (1, 2, 2), 3)
    y = F.batch_norm(y, norm.running_mean, norm.running_var, norm.weight, norm.bias, training=True)
    return F.max_pool3d(F.relu(y), (1, 3, 3), (1, 2, 2), (0, 1, 1))


def gradients(output, module, x=None):
    """The output, and its gradients along a fixed random direction."""
    direction = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
    output.backward(direction.to(output))
    found = {
        name: parameter.grad
        for name, parameter in module.named_parameters()
        if parameter.grad is not None
    }
    return {"output": output.detach(), **found} | ({} if x is None else {"input": x.grad})


def relative_error(got, expected):
    assert got.shape == expected.shape
    return float(
        (got.detach().cpu().double() - expected.detach().double()).norm()
        / expected.detach().double().norm()
    )
