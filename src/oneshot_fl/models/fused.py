"""The documented home of `load_fused`."""

from oneshot_fl.methods.fusefl.networks import load_fused

__all__ = ["load_fused"]
