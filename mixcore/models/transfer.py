"""Starting from weights that were trained for something else."""

from timm.layers import resample_abs_pos_embed
from timm.models import VisionTransformer
from torch import Tensor, nn


def output_layers(classifier: nn.Module) -> list[nn.Linear | nn.Conv2d]:
    """The linear map that ends each classifier, which may be a 1 x 1 convolution."""
    found = []
    for head in classifier if isinstance(classifier, nn.ModuleList) else [classifier]:
        found += [it for it in head.modules() if isinstance(it, nn.Linear | nn.Conv2d)][-1:]
    return [it for it in found if it.weight.shape[2:].numel() == 1]


def load_except(model: nn.Module, weights: dict[str, Tensor], new: nn.Module | None) -> None:
    """Load `weights`, but leave the `new` part of the model, such as its classifier, as it is."""
    head = set(new.parameters() if new is not None else ())
    fresh = {name: value for name, value in model.named_parameters() if value in head}
    if isinstance(model, VisionTransformer) and "pos_embed" in weights:
        # The image size may have changed.
        prefix = 0 if model.no_embed_class else model.num_prefix_tokens
        grid = list(model.patch_embed.grid_size)
        fresh["pos_embed"] = resample_abs_pos_embed(weights["pos_embed"], grid, None, prefix)
    model.load_state_dict(weights | fresh)


def freeze(model: nn.Module, classifier: nn.Module, share: float) -> None:
    """Fix the first `share` of the layers before the classifier."""
    head = set(classifier.modules())
    layers = [m for m in model.modules() if m not in head and list(m.parameters(recurse=False))]
    for layer in layers[: round(share * len(layers))]:
        for parameter in layer.parameters(recurse=False):
            parameter.requires_grad_(False)
