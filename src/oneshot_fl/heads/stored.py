"""A head as a file. It names its backbone by digest, and does not hold it."""

from pathlib import Path
from typing import Any

from oneshot_fl.heads.linear import Head
from oneshot_fl.heads.recipe import Recipe
from oneshot_fl.storage.results import save_result, sealed


def save_head(
    path: Path, head: Head, recipe: Recipe, classes: list[str], method: str, **more: Any
) -> None:
    arrays = {"weight": head.weight, "bias": head.bias}
    info = {"kind": "head", "method": method, "classes": classes, "recipe": recipe.model_dump()}
    save_result(path, arrays, sealed(arrays, info | more))
