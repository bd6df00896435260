"""Reads the config that `snakemake` would read, given the same flags."""

from pathlib import Path
from typing import Any

import yaml

from oneshot_fl.cli.project import PROJECT, config_file, default_config
from oneshot_fl.config.load import load_config
from oneshot_fl.config.root import Config
from oneshot_fl.errors import UserError


def _entry(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    try:
        if equals:
            return key, yaml.safe_load(value)
    except yaml.YAMLError:
        pass
    raise UserError(f"--config got {text!r}. Write KEY=VALUE, such as `run=[mine]`.")


def config_from_arguments(files: list[Path], overrides: list[str], more: list[str]) -> Config:
    """`more` are the further words after either flag."""
    entries = [word for word in more if "=" in word and not Path(word).exists()]
    files = files + [Path(word) for word in more if word not in entries]
    files = files or [Path(file) for file in default_config()]
    checkout = Path() if Path("workflow/rules/common.smk").exists() else PROJECT
    files = [checkout / "config" / "config.yaml", *(Path(config_file(str(f))) for f in files)]
    return load_config(files, dict(map(_entry, overrides + entries)))
