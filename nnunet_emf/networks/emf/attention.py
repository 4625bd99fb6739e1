"""Vector Aggregation Attention in Serial Multi-Head form: equations 4 to 8 of the EMF-former paper."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from nnunet_emf.networks.layers import Weights


def to_tokens(x: Tensor) -> Tensor:
    """(batch, tokens, channels), which for a channels-last map is a view."""
    return x.permute(0, 2, 3, 1).flatten(1, 2)


def from_tokens(tokens: Tensor, like: Tensor) -> Tensor:
    return tokens.unflatten(1, like.shape[-2:]).permute(0, 3, 1, 2)


def token_weights_for(weights: Tensor, x: Tensor) -> Tensor:
    """W_k as (heads, tokens). It is stored times the number of tokens, so K_a starts as the mean of K."""
    if weights.shape[1:] != x.shape[-2:]:
        weights = F.interpolate(weights[None], x.shape[-2:], mode="bilinear")[0]
    return weights.flatten(1) / (x.shape[-2] * x.shape[-1])


class SerialVectorAttention(nn.Module):
    """S-MHA over VAA heads, for a map of `grid` tokens. On another grid, W_k is interpolated.

    Heads come in pairs. The first attends; the second passes on the sum of its Q and K; the pair's sum is added to the
    Q and K of the next pair's first head. A single head just attends.

    Each pair squares what the last one gave, so a chain of them can overflow. `bounded` keeps L K_a's mean square
    below 1, which leaves small values as they are.

    Two exact rewrites keep this cheap. Q is used only as Q W_q, so its projection folds into one row for each head.
    Q_a K_a has rank one, so L is applied to K_a alone.
    """

    def __init__(self, width: int, heads: int, grid: tuple[int, int], bounded: bool = False):
        super().__init__()
        self.bounded = bounded
        self.paired = heads > 1
        if width % heads or (self.paired and heads % 2):
            raise ValueError(f"{heads} heads cannot share width {width} in pairs")
        self.head_width, self.groups = width // heads, heads // 2 if self.paired else heads
        self.scale = width**-0.5
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width)
        self.w_q = nn.Parameter(torch.randn(self.groups, self.head_width) * self.head_width**-0.5)
        self.token_weights = nn.Parameter(torch.ones(self.groups, *grid))
        self.linears: Any = nn.ModuleList(nn.Linear(self.head_width, self.head_width) for _ in range(self.groups))
        self.output = nn.Linear(self.groups * self.head_width, width)

    def fold(self) -> Weights:
        """One projection whose outputs are each group's K, then each group's passed head, then each group's Q W_q."""
        query, key = (
            torch.cat([layer.weight, layer.bias[:, None]], 1).unflatten(0, (self.groups, -1, self.head_width))
            for layer in (self.query, self.key)
        )
        passed = [(query[:, 1] + key[:, 1]).flatten(0, 1)] if self.paired else []
        rows = torch.cat([key[:, 0].flatten(0, 1), *passed, (self.w_q[..., None] * query[:, 0]).sum(1)])
        return rows[:, :-1].contiguous(), rows[:, -1].contiguous()

    def forward(self, x: Tensor) -> Tensor:
        projected = F.linear(to_tokens(x), *self.fold())
        parts = projected.split([self.head_width] * self.groups * (1 + self.paired) + [1] * self.groups, -1)
        w_k = token_weights_for(self.token_weights, x)
        results: list[Tensor] = []
        for group, linear in enumerate(self.linears):
            key, q_alpha = parts[group], parts[group - self.groups]
            if results:
                key, q_alpha = key + results[-1], q_alpha + results[-1] @ self.w_q[group, :, None]
            mixed = F.linear(w_k[group, None] @ key, linear.weight) * self.scale
            if self.bounded:
                mixed = mixed * torch.rsqrt(1 + mixed.square().mean(-1, keepdim=True))
            result = torch.addcmul(key + linear.bias, q_alpha, mixed)
            results.append(result + parts[self.groups + group] if self.paired else result)
        merged = torch.cat(results, -1) if self.groups > 1 else results[0]
        return from_tokens(self.output(merged), x)
