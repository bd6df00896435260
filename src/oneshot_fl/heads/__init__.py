"""Closed-form heads on a frozen backbone. Only `backbones` and `hub_backbones` import torch."""
