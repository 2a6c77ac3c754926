"""A timm network as a chain of blocks, which can be run from any block on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, takewhile
from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.layers import Attention
from timm.models.vision_transformer import Block as TransformerBlock
from torch import Tensor, nn


@dataclass(frozen=True)
class Block:
    run: Callable[[Tensor], Tensor]
    weights: list[Tensor]

    @classmethod
    def of(cls, *modules: nn.Module) -> "Block":
        joined = nn.Sequential(*modules)
        return cls(joined, [*joined.parameters(), *joined.buffers()])


@dataclass(frozen=True)
class Chain:
    """A network cut in two. The `trunk` is the blocks before the first one that trains."""

    trunk: list[Block]
    top: list[Block]
    head: Callable[[Tensor], Tensor]
    prefix_tokens: int | None
    """For a transformer, the tokens that come before the grid of patches."""

    @classmethod
    def of(cls, model: Any, family: str) -> "Chain":
        blocks = list(FAMILIES[family](model))
        frozen = takewhile(lambda it: not any(w.requires_grad for w in it.weights), blocks)
        depth = len(list(frozen))
        prefix_tokens = getattr(model, "num_prefix_tokens", None)
        return cls(blocks[:depth], blocks[depth:], model.forward_head, prefix_tokens)

    def run_trunk(self, x: Tensor) -> Tensor:
        for block in self.trunk:
            x = block.run(x)
        return x

    def run_top(self, x: Tensor) -> Tensor:
        for block in self.top:
            x = block.run(x)
        return self.head(x)


def family_of(name: str) -> str | None:
    """The family of a timm model, if it is one that can be cut."""
    return next((it for it in FAMILIES if timm.models.is_model_in_modules(name, [it])), None)


def _transformer(model: Any) -> Iterator[Block]:
    def embed(x: Tensor) -> Tensor:
        tokens: Tensor = model.norm_pre(model._pos_embed(model.patch_embed(x)))
        return tokens

    stem = chain(
        model.parameters(False), *(it.parameters() for it in (model.patch_embed, model.norm_pre))
    )
    yield Block(embed, list(stem))
    *first, last = model.blocks
    yield from map(Block.of, first)
    if _reads_class_token_alone(model, last):
        yield Block(lambda x: _class_token(last, x), list(last.parameters()))
    else:
        yield Block.of(last)
    yield Block.of(model.norm)


def _reads_class_token_alone(model: Any, block: Any) -> bool:
    if model.global_pool != "token" or type(block) is not TransformerBlock:
        return False
    attention = block.attn
    plain = type(attention) is Attention and getattr(attention, "gate", None) is None
    return plain and all(type(it) is nn.Identity for it in (attention.q_norm, attention.norm))


def _class_token(block: Any, x: Tensor) -> Tensor:
    """What a transformer block gives for the first token, at about a fiftieth of the arithmetic.

    With one query, the key and value projections can be applied to it and to the weighted sum of
    the tokens, in place of every token. The keys' bias moves all scores alike, and so drops out.
    """
    attention, tokens = block.attn, block.norm1(x)
    heads = attention.num_heads
    queries, keys, values = attention.qkv.weight.unflatten(0, (3, heads, -1))
    bias = attention.qkv.bias
    query_bias, _, value_bias = (0, 0, 0) if bias is None else bias.view(3, heads, -1)
    query = torch.einsum("nc,hdc->nhd", tokens[:, 0], queries) + query_bias
    query = torch.einsum("nhd,hdc->nhc", query * attention.scale, keys)
    pooled = F.softmax(query @ tokens.mT, -1) @ tokens
    value = torch.einsum("nhc,hdc->nhd", pooled, values) + value_bias
    x = x[:, :1] + block.ls1(attention.proj(value.flatten(1)[:, None]))
    result: Tensor = x + block.ls2(block.mlp(block.norm2(x)))
    return result


def _convnext(model: Any) -> Iterator[Block]:
    yield Block.of(model.stem)
    for stage in model.stages:
        yield from map(Block.of, (stage.downsample, *stage.blocks))
    yield Block.of(model.norm_pre)


def _efficientnet(model: Any) -> Iterator[Block]:
    yield Block.of(model.conv_stem, model.bn1)
    yield from map(Block.of, chain(*model.blocks))
    yield Block.of(model.conv_head, model.bn2)


def _resnet(model: Any) -> Iterator[Block]:
    yield Block.of(model.conv1, model.bn1, model.act1, model.maxpool)
    yield from map(Block.of, chain(model.layer1, model.layer2, model.layer3, model.layer4))


FAMILIES = {
    "vision_transformer": _transformer,
    "convnext": _convnext,
    "efficientnet": _efficientnet,
    "resnet": _resnet,
}
"""The blocks of each family, by the name of its module in timm."""
