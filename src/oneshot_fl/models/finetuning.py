"""Chooses what trains in a pre-trained network, and folds LoRA's factors back into its weights."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from oneshot_fl.config.settings import ModelSettings
from oneshot_fl.errors import UserError
from oneshot_fl.models.networks import Network, traced

_FACTOR = ".lora_"


def choose_trained(model: Network, settings: ModelSettings, seed: int) -> Network:
    """Fix all that `finetune` does not train. BatchNorm keeps its statistics in any case."""
    if settings.finetune == "lora":
        _add_lora(model, settings.lora_rank, seed)
    elif settings.finetune == "classifier":
        model.requires_grad_(False)
    model.classifier.requires_grad_(True)
    model.fix(*(each for each in model.modules() if isinstance(each, nn.Embedding)))
    for module in model.modules():
        if isinstance(module, _BatchNorm) or (
            settings.finetune == "classifier" and module is not model
        ):
            model.in_evaluation += (module,)
    return model.train()


def _add_lora(model: Network, rank: int, seed: int) -> None:
    from peft import LoraConfig, inject_adapter_in_model

    config = LoraConfig(r=rank, lora_alpha=rank, target_modules=lora_targets(model))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        inject_adapter_in_model(config, model)


@torch.no_grad()
def lora_targets(model: Network) -> list[str]:
    """The linear maps of its attention or, if it has none, all its convolutions and linear maps.

    One that is never called is left out: its network reads its weight, and would skip the factors.
    """
    names = {
        layer: name
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d) or type(layer).__name__ == "Conv1D"  # GPT-2's
        if layer is not model.classifier and getattr(layer, "groups", 1) == 1
    }
    _, called = traced(model, torch.zeros(1, *model.input_shape), names)
    targets = list(dict.fromkeys(names[layer] for layer in called))
    if not targets:
        raise UserError("The model has no layer that LoRA can adapt. Use another `finetune`.")
    return [name for name in targets if "attn" in name or "attention" in name.lower()] or targets


def has_factors(weights: Mapping[str, object]) -> bool:
    return any(_FACTOR in name for name in weights)


def merged(model: Network) -> Network:
    """The same function as a plain network, with each product of factors added to its weight.

    Its whole state counts from here on, since a server may change any of it.
    """
    if not model.fixed:
        return model
    for name, layer in list(model.named_modules()):
        if hasattr(layer, "lora_A"):
            layer.merge()
            layer.base_layer.weight.requires_grad_(True)
            model.set_submodule(name, layer.base_layer)
    model.fix()
    model.untrained, model.fixed = model.fixed, frozenset()
    return model


def restored(start: Network, stored: Mapping[str, np.ndarray]) -> Network:
    """A plain network, from its start and the tensors that were stored because they changed."""
    model = start if has_factors(stored) else merged(start)
    tensors = {name: torch.tensor(value) for name, value in stored.items()}
    if unknown := model.load_state_dict(tensors, strict=False).unexpected_keys:
        raise UserError(
            f"The stored weights have {unknown[0]}, which their model lacks. Use the versions of "
            "transformers, timm and peft that trained it."
        )
    return merged(model)
