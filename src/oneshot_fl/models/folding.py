"""Folds each frozen BatchNorm into the convolution before it, which saves a pass over the maps."""

import copy
from itertools import pairwise

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from oneshot_fl.models.build import Module


def folded(model: Module) -> Module:
    """A copy of an evaluating ResNet, or of its parts. These list each norm after its input."""
    model = copy.deepcopy(model)
    for parent in list(model.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                parent.add_module(conv_name, fuse_conv_bn_eval(conv, norm))
                parent.add_module(norm_name, nn.Identity())
    return model
