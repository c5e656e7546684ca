"""A decoder with pre-norm blocks, rotary positions and a tied head."""

import torch
from torch import Tensor, nn
from torch.nn import functional

ROTARY_BASE = 10_000


def rotary_angles(length: int, size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The cosines and signed sines that turn coordinates i and i + size / 2 together."""
    frequencies = ROTARY_BASE ** (-torch.arange(0, size, 2, device=device) / size)
    angles = torch.arange(length, device=device)[:, None] * frequencies
    return angles.cos().repeat(1, 2), torch.cat([-angles.sin(), angles.sin()], dim=1)


def rotated(vectors: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Turn each position's vector by the angles of `rotary_angles`."""
    return vectors * cos.to(vectors) + vectors.roll(vectors.shape[-1] // 2, -1) * sin.to(vectors)


class Block(nn.Module):
    """Causal self-attention and an MLP, each behind a LayerNorm."""

    def __init__(self, width: int, heads: int, qk_norm: bool) -> None:
        super().__init__()
        self.heads = heads
        self.qk_norm = qk_norm
        self.attention_norm = nn.LayerNorm(width, bias=False)
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.attention_out = nn.Linear(width, width, bias=False)
        self.mlp_norm = nn.LayerNorm(width, bias=False)
        self.mlp_in = nn.Linear(width, 4 * width, bias=False)
        self.mlp_out = nn.Linear(4 * width, width, bias=False)

    def forward(self, hidden: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        qkv = self.qkv(self.attention_norm(hidden)).unflatten(2, (3, self.heads, -1))
        q, k, v = (part.transpose(1, 2) for part in qkv.unbind(2))
        if self.qk_norm:  # it bounds the attention logits, which otherwise blow up at high rates
            q, k = functional.rms_norm(q, q.shape[-1:]), functional.rms_norm(k, k.shape[-1:])
        mixed = functional.scaled_dot_product_attention(
            rotated(q, cos, sin), rotated(k, cos, sin), v, is_causal=True
        )
        hidden = hidden + self.attention_out(mixed.transpose(1, 2).flatten(2))
        return hidden + self.mlp_out(functional.gelu(self.mlp_in(self.mlp_norm(hidden))))


class Decoder(nn.Module):
    """Maps batch x time tokens to the logits of each next token."""

    def __init__(
        self, vocabulary: int, width: int, layers: int, heads: int, qk_norm: bool = False
    ) -> None:
        super().__init__()
        self.head_size = width // heads
        self.tokens = nn.Embedding(vocabulary, width)
        self.blocks = nn.ModuleList(Block(width, heads, qk_norm) for _ in range(layers))
        self.norm = nn.LayerNorm(width, bias=False)
        for name, parameter in self.named_parameters():
            if parameter.ndim == 2:  # as in GPT-2, what adds to the residual starts smaller
                branches = 2 * layers if "_out" in name else 1
                nn.init.normal_(parameter, std=0.02 / branches**0.5)

    def forward(self, tokens: Tensor) -> Tensor:
        hidden = self.tokens(tokens)
        angles = rotary_angles(tokens.shape[1], self.head_size, tokens.device)
        for block in self.blocks:
            hidden = block(hidden, *angles)
        return functional.linear(self.norm(hidden), self.tokens.weight)
