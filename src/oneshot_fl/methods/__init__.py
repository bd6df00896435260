"""The built-in methods, a file or a small package each. They register as plug-ins do.

Plans import them all, so each imports torch inside its function, or in a second file.
"""

from importlib import import_module
from pkgutil import iter_modules

from oneshot_fl.config.keys import DEFAULTS
from oneshot_fl.stages.method import METHODS

__all__ = ["DEFAULTS", "METHODS"]  # complete only once this package is imported

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
