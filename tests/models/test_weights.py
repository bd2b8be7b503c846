import pytest
import torch
import torch.nn.functional as F
import torchvision
from safetensors.torch import save_file

from raygest import storage
from raygest.config import Recipe
from raygest.errors import InputError
from raygest.models.ops.norm import BatchNorm, fold_batch_norms
from raygest.models.weights import inflate, new_network, read_backbone
from tests.support.numerics import resnet3d, trained_looking


def kinetics(path, shortcut, prefix="", without=None):
    """A generated file with the keys of the published Kinetics checkpoints."""
    state = {
        k: v
        for k, v in trained_looking(resnet3d(1, 4, shortcut)).state_dict().items()
        if "head" not in k
    }
    extras = {
        "fc.weight": torch.zeros(400, 32),
        "fc.bias": torch.zeros(400),
        "bn1.num_batches_tracked": torch.tensor(9),
    }
    saved = {prefix + name: tensor for name, tensor in (state | extras).items() if name != without}
    torch.save(
        {"epoch": 200, "arch": "resnet-18", "state_dict": saved, "optimizer": {"state": {}}}, path
    )
    return state


def network_from(path, **keys):
    return new_network(Recipe(init=str(path), **{"width": 4} | keys), 5, read_backbone(str(path)))


@pytest.mark.parametrize(("shortcut", "prefix"), [("A", "module."), ("B", "")])
def test_both_kinetics_layouts_load_whole(tmp_path, shortcut, prefix):
    state = kinetics(tmp_path / "k.pth", shortcut, prefix)
    loaded = network_from(tmp_path / "k.pth").state_dict()
    assert set(loaded) - set(state) == {"head.weight", "head.bias"}
    assert all(torch.equal(loaded[name], tensor) for name, tensor in state.items())


@pytest.mark.parametrize(
    ("shortcut", "without", "keys", "message"),
    [
        ("B", "layer3.1.conv2.weight", {}, r"1 missing \(layer3.1.conv2.weight\)"),
        ("A", None, {"shortcut": "B"}, r"15 missing \(layer2.0.downsample.0.weight"),
        ("B", None, {"shortcut": "A"}, r"15 unexpected \(layer2.0.downsample"),
        (
            "B",
            None,
            {"width": 8},
            r"misshapen \(conv1.weight is \[4, 3, 7, 7, 7\], not \[8, 3, 7, 7, 7\]",
        ),
    ],
)
def test_weights_that_do_not_fit_are_named(tmp_path, shortcut, without, keys, message):
    kinetics(tmp_path / "k.pth", shortcut, without=without)
    with pytest.raises(InputError, match=r"k\.pth: .*" + message):
        network_from(tmp_path / "k.pth", **keys)


def test_a_2d_resnet_is_inflated_from_s3(tmp_path, bucket):
    flat = torchvision.models.resnet18().state_dict()
    save_file(flat, tmp_path / "r18.safetensors")
    storage.copy(str(tmp_path / "r18.safetensors"), uri := f"{bucket}/r18.safetensors")
    loaded = network_from(uri, width=64, inflation="mean").state_dict()
    torch.testing.assert_close(
        loaded["layer4.0.conv1.weight"][:, :, 2], flat["layer4.0.conv1.weight"] / 3
    )
    torch.testing.assert_close(
        loaded["layer2.0.downsample.0.weight"][:, :, 0], flat["layer2.0.downsample.0.weight"]
    )


@pytest.mark.parametrize("inflation", ["mean", "centre"])
def test_an_inflated_kernel_sees_a_still_picture_as_the_flat_one_does(inflation):
    kernel, picture = torch.randn(2, 3, 7, 7).double(), torch.randn(1, 3, 9, 9).double()
    still = picture[:, :, None].expand(-1, -1, 7, -1, -1)
    torch.testing.assert_close(
        F.conv3d(still, inflate(kernel, inflation))[:, :, 0], F.conv2d(picture, kernel)
    )


def test_a_checkpoint_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    torch.save({"state_dict": Trap()}, tmp_path / "k.pth")
    with pytest.raises(InputError, match="plain tensors"):
        read_backbone(str(tmp_path / "k.pth"))
    assert not (tmp_path / "sprung").exists()


def test_folding_a_norm_keeps_the_convolutions_bias():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3, bias=True), BatchNorm(4))
    pictures = torch.randn(2, 3, 8, 8)
    network(pictures)  # Gives the norm some statistics.
    expected = network.eval().requires_grad_(False)(pictures)
    torch.testing.assert_close(fold_batch_norms(network)(pictures), expected)


def test_a_resnet_for_pictures_starts_the_motion_network(tmp_path):
    resnet = trained_looking(torchvision.models.resnet18()).eval()
    save_file(resnet.state_dict(), tmp_path / "r.safetensors")
    body = network_from(tmp_path / "r.safetensors", network="motion").body.eval()
    pictures = torch.randn(2, 3, 32, 32)
    without_motion = torch.cat([torch.zeros(2, 4, 32, 32), pictures], 1)
    stem = resnet.maxpool(resnet.bn1(resnet.conv1(pictures)).relu())
    expected = resnet.layer3[0](resnet.layer2(resnet.layer1(stem)))
    torch.testing.assert_close(body(without_motion), expected, rtol=1e-3, atol=1e-3)
    assert body.conv1.weight[:, :4].abs().sum((0, 2, 3)).all()


def test_the_motion_network_refuses_weights_of_another_shape(tmp_path):
    state = torchvision.models.resnet18().state_dict()
    del state["layer2.1.conv1.weight"]
    save_file(state, tmp_path / "r.safetensors")
    with pytest.raises(InputError, match=r"1 missing \(body.layer2.1.conv1.weight\)"):
        network_from(tmp_path / "r.safetensors", network="motion")
    save_file(torchvision.models.resnet34().state_dict(), tmp_path / "r.safetensors")
    with pytest.raises(InputError, match="unexpected"):
        network_from(tmp_path / "r.safetensors", network="motion")
    kinetics(tmp_path / "k.pth", "B")
    with pytest.raises(InputError, match="do not fit"):
        network_from(tmp_path / "k.pth", network="motion")
