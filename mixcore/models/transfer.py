"""Starting from weights that were trained for something else."""

from torch import Tensor, nn


def classifier_of(model: nn.Module) -> nn.Module:
    """The last layer, or both of them for a model that was trained by distillation."""
    found = model.get_classifier()  # type: ignore[operator]
    return nn.ModuleList(found) if isinstance(found, tuple) else found


def output_layers(model: nn.Module) -> list[nn.Linear | nn.Conv2d]:
    """The linear map that ends each classifier, which may be a 1 x 1 convolution."""
    classifier, found = classifier_of(model), []
    for head in classifier if isinstance(classifier, nn.ModuleList) else [classifier]:
        found += [it for it in head.modules() if isinstance(it, nn.Linear | nn.Conv2d)][-1:]
    return [it for it in found if it.weight.shape[2:].numel() == 1]


def load_matching(model: nn.Module, weights: dict[str, Tensor], same_classes: bool) -> None:
    """Load `weights`. For other classes, the classifier keeps its fresh ones."""
    head = set() if same_classes else set(classifier_of(model).parameters())
    fresh = {name: value for name, value in model.named_parameters() if value in head}
    model.load_state_dict(weights | fresh)


def freeze(model: nn.Module, share: float) -> None:
    """Fix the first `share` of the layers before the classifier."""
    head = set(classifier_of(model).modules())
    layers = [m for m in model.modules() if m not in head and list(m.parameters(recurse=False))]
    for layer in layers[: round(share * len(layers))]:
        for parameter in layer.parameters(recurse=False):
            parameter.requires_grad_(False)
