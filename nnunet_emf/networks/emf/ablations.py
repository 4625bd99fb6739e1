"""The modules that Table 2 of the EMF-former paper puts in place of its own."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nnunet_emf.networks.emf.attention import from_tokens, to_tokens, token_weights_for
from nnunet_emf.networks.layers import Conv, ConvNorm


class ReducedAttention(nn.Module):
    """SegFormer's softmax attention, whose keys and values come from a map `reduction` times smaller."""

    def __init__(self, width: int, heads: int, reduction: int):
        super().__init__()
        self.heads = heads
        self.reduce = nn.Conv2d(width, width, reduction, reduction) if reduction > 1 else nn.Identity()
        self.norm = nn.LayerNorm(width) if reduction > 1 else nn.Identity()
        self.query, self.key_value, self.output = (nn.Linear(width, n * width) for n in (1, 2, 1))

    def forward(self, x: Tensor) -> Tensor:
        parts = (self.query(to_tokens(x)), *self.key_value(self.norm(to_tokens(self.reduce(x)))).chunk(2, -1))
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        return from_tokens(self.output(F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)), x)


class ParallelVectorAttention(nn.Module):
    """VAA without S-MHA: every head attends, and one L spans them all."""

    def __init__(self, width: int, heads: int, grid: tuple[int, int]):
        super().__init__()
        self.query, self.key, self.linear, self.output = (nn.Linear(width, width) for _ in range(4))
        self.w_q = nn.Parameter(torch.randn(heads, width // heads) * (width // heads) ** -0.5)
        self.token_weights = nn.Parameter(torch.ones(heads, *grid))

    def forward(self, x: Tensor) -> Tensor:
        tokens = to_tokens(x)
        query, key = (layer(tokens).unflatten(-1, self.w_q.shape) for layer in (self.query, self.key))
        q_alpha = (query * self.w_q).sum(-1, keepdim=True)
        k_alpha = torch.einsum("hn,bnhd->bhd", token_weights_for(self.token_weights, x), key)[:, None]
        attended = self.linear((q_alpha * k_alpha).flatten(2) * x.shape[1] ** -0.5) + key.flatten(2)
        return from_tokens(self.output(attended), x)


class SerialAdditiveAttention(nn.Module):
    """S-MHA with SwiftFormer's additive attention (Shaker et al., 2023) in each attending head."""

    def __init__(self, width: int, heads: int):
        super().__init__()
        self.heads, head_width, groups = heads, width // heads, max(heads // 2, 1)
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width)
        self.w_a = nn.Parameter(torch.randn(groups, head_width, 1))
        self.linears = nn.ModuleList(nn.Linear(head_width, head_width) for _ in range(groups))
        self.output = nn.Linear(groups * head_width, width)

    def forward(self, x: Tensor) -> Tensor:
        queries, keys = (layer(to_tokens(x)).chunk(self.heads, -1) for layer in (self.query, self.key))
        results: list[Tensor] = []
        for group, linear in enumerate(self.linears):
            query, key = (
                F.normalize(each[2 * group] + (results[-1] if results else 0), dim=-1) for each in (queries, keys)
            )
            pooled = (F.normalize(query @ self.w_a[group], dim=1) * query).sum(1, keepdim=True)
            passed = queries[2 * group + 1] + keys[2 * group + 1] if self.heads > 1 else 0
            results.append(linear(pooled * key) + query + passed)
        return from_tokens(self.output(torch.cat(results, -1)), x)


class ShuffleUnit(nn.Module):
    """ShuffleNet v2's basic unit (Ma et al., 2018)."""

    def __init__(self, width: int):
        super().__init__()
        half = width // 2
        depthwise = ConvNorm(Conv(half, half, 3, groups=half, bias=False), relu=False)
        self.branch = nn.Sequential(
            ConvNorm(Conv(half, half, bias=False)), depthwise, ConvNorm(Conv(half, half, bias=False))
        )

    def forward(self, x: Tensor) -> Tensor:
        kept, changed = x.chunk(2, 1)
        return torch.stack([kept, self.branch(changed)], 2).flatten(1, 2)
