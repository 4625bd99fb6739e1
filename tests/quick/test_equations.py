"""The fast forms against the EMF-former paper's literal equations."""

import pytest
import torch
import torch.nn.functional as F

from nnunet_emf.networks.emf.attention import SerialVectorAttention
from nnunet_emf.networks.emf.heads import SegFormerHead
from nnunet_emf.networks.emf.network import DSPConv


def randomised(module):
    torch.manual_seed(0)
    for parameter in module.double().parameters():
        parameter.data.normal_(std=0.5)
    return module


def literal_attention(module, tokens, heads):
    """`tokens` is (N, C)."""
    count, width = tokens.shape
    queries, keys = module.query(tokens).chunk(heads, 1), module.key(tokens).chunk(heads, 1)

    def vaa(q, k, index):
        q_alpha = q @ module.w_q[index][:, None]  # equation 4
        k_alpha = module.token_weights[index].reshape(1, count) / count @ k
        return module.linears[index](q_alpha.expand_as(k) * k_alpha.expand_as(k) / width**0.5) + k  # equation 5

    if heads == 1:
        return module.output(vaa(queries[0], keys[0], 0))
    groups = []
    for first in range(0, heads, 2):
        carried = groups[-1] if groups else 0  # equation 7
        x, y = vaa(queries[first] + carried, keys[first] + carried, first // 2), queries[first + 1] + keys[first + 1]
        groups.append(x + y)  # equation 6
    return module.output(torch.cat(groups, 1))  # equation 8


@pytest.mark.parametrize("heads", [1, 2, 4, 8])
def test_attention_equals_equations_4_to_8(heads):
    module = randomised(SerialVectorAttention(16, heads, (3, 5)))
    x = torch.randn(2, 16, 3, 5, dtype=torch.float64)
    expected = torch.stack([literal_attention(module, sample.flatten(1).T, heads).T for sample in x])
    torch.testing.assert_close(module(x).flatten(2), expected)


def test_folded_head_equals_project_enlarge_concatenate_fuse():
    head = randomised(SegFormerHead((4, 6, 8), 10, 3, first_stride=4))
    features = [torch.randn(2, width, 8 >> n, 12 >> n, dtype=torch.float64) for n, width in enumerate((4, 6, 8))]
    projected = [layer(x.movedim(1, -1)).movedim(-1, 1) for layer, x in zip(head.projections, features, strict=True)]
    joined = torch.cat([F.interpolate(x, (8, 12), mode="bilinear") for x in projected], 1)
    logits = head.seg_layers[0](F.relu(head.norm(head.fuse(joined.movedim(1, -1)).movedim(-1, 1))))
    torch.testing.assert_close(head(features)[0], F.interpolate(logits, (32, 48), mode="bilinear"))


def test_dspconv_is_depthwise_shuffle_pointwise():
    module, x = randomised(DSPConv(16)), torch.randn(2, 16, 5, 7, dtype=torch.float64)
    shuffled = F.channel_shuffle(torch.cat([module.depthwise(x[:, :4]), x[:, 4:]], 1), 4)
    torch.testing.assert_close(module(x), torch.cat([shuffled[:, :4], module.pointwise(shuffled[:, 4:])], 1))
    assert sum(parameter.numel() for parameter in module.parameters()) == 3 * 3 * 4 + 12 * 12
