"""The layers that stand in for slow ones in an export."""

import pytest
import torch
from torch import nn

from nnunet_emf import create_network
from nnunet_emf.export.quick_layers import use_quick_layers
from nnunet_emf.networks.layers import Classifier


@pytest.mark.parametrize("size", [(1, 1), (5, 8), (7, 3)])
@pytest.mark.parametrize("factor", [2, 4])
def test_stand_ins_give_the_same_values(size, factor):
    torch.manual_seed(0)
    layers = nn.Sequential(
        nn.ConvTranspose2d(3, 4, 2, 2, bias=False), nn.ConvTranspose2d(4, 5, 4, 2, 1), Classifier(5, 3, factor)
    )
    images = torch.randn(2, 3, *size)
    expected = layers(images)
    use_quick_layers(layers)
    torch.testing.assert_close(layers(images), expected)


@pytest.mark.parametrize("name", ["emf-small", "ppan-small"])
def test_no_slow_layer_is_left_in_a_default_network(name):
    network = create_network(name, 1, 3, (64, 64)).eval()
    use_quick_layers(network)
    with torch.profiler.profile() as profile:
        network(torch.randn(1, 1, 64, 64))
    operations = {event.name for event in profile.events()}
    assert "aten::conv2d" in operations
    assert not operations & {"aten::pixel_shuffle", "aten::conv_transpose2d"}
