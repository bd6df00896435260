"""`--configfile` and `--config`, read in one way for every command and for the workflow."""

import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer.core import TyperGroup

from oneshot_fl.cli.errors import explained, interruptible
from oneshot_fl.cli.project import PROJECT, config_file, default_config
from oneshot_fl.errors import UserError

if TYPE_CHECKING:
    from oneshot_fl.config.root import Config

FILE, ENTRY = "--configfile=", "--config="
TYPED_FLAGS = "ONESHOT_FL_CONFIG"
"""Hands the flags of `oneshot-fl run` to the workflow, past Snakemake's own reading of them."""
_FLAGS = {"--configfile": FILE, "--configfiles": FILE, "--config": ENTRY, "-C": ENTRY}
_FLAGS["--results"] = "--results="
_DRAWN = (".pdf", ".png", ".csv", ".md", ".tex", ".html")


def is_target(word: str) -> bool:
    """Whether a word among config files and entries can only be a figure or a table."""
    is_name = re.fullmatch(r"[\w-]+", word) and not Path(config_file(word)).is_file()
    return "=" not in word and bool(is_name or word.endswith(_DRAWN))


def one_flag_each(words: Sequence[str]) -> list[str]:
    """Spells `--configfile a b` as `--configfile=a --configfile=b`, and `--config` likewise."""
    spelt: list[str] = []
    flag = None
    for index, word in enumerate(words):
        name, equals, value = re.sub("^-C(?=[^=])", "-C=", word).partition("=")
        following = words[index + 1 : index + 2]
        if word == "--":
            return [*spelt, *words[index:]]
        if not word.startswith("-"):
            ends_list = flag in (FILE, ENTRY) and words[index - 1] not in _FLAGS and is_target(word)
            spelt.append(flag + word if flag and not ends_list else word)
        elif name in _FLAGS and equals:
            spelt.append(_FLAGS[name] + value)
            flag = None
        elif not (flag := _FLAGS.get(name)) or not following or following[0].startswith("-"):
            spelt.append(word)  # a flag with no value is for the command's own parser to refuse
    return spelt


def values_of(flag: str, words: Sequence[str]) -> list[str]:
    return [word.removeprefix(flag) for word in words if word.startswith(flag)]


class Commands(TyperGroup):
    """What every command shares: how its words are read, and how it ends."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        # A Typer option takes one value, and would lose the order of `--configfile a b`.
        return super().resolve_command(ctx, one_flag_each(args))

    def invoke(self, ctx: Any) -> Any:
        with interruptible(), explained():
            return super().invoke(ctx)


def _names_file(word: str, follows_config: bool) -> bool:
    """`--configfile a.yaml run=[mine]` and `--config run=[mine] a.yaml` can each mean one thing."""
    return os.access(config_file(word), os.F_OK) or not (follows_config or "=" in word)


def base_config() -> Path:
    checkout = Path() if Path("workflow/rules/common.smk").exists() else PROJECT
    return checkout / "config" / "config.yaml"


def config_from_arguments(
    files: list[Path], overrides: list[str], more: list[str], targets: Sequence[str] = ()
) -> "Config":
    """`more` are the further words after either flag."""
    from oneshot_fl.config.load import load_config
    from oneshot_fl.plan.targets import narrowed_config

    words = [*map(str, files), *overrides, *more]
    paths = [word for word in words if _names_file(word, word in overrides)]
    named = [Path(config_file(word)) for word in paths or default_config()]
    entries = [word for word in words if word not in paths]
    return load_config([base_config(), *named], {}, entries, partial(narrowed_config, targets))


def snakemake_arguments(words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """For `oneshot-fl run`: Snakemake's words, and what to add to its environment.

    Snakemake would fail on some of what a config may hold, such as UTF-16 or a dotted key. So the
    workflow gets the two flags directly, and their YAML is checked before anything starts.
    """
    from oneshot_fl.config.load import read_entry
    from oneshot_fl.config.typed_yaml import read_yaml

    words, ours = one_flag_each(words), f"--snakefile={PROJECT / 'Snakefile'}"
    named = values_of(FILE, words) or default_config()
    files, entries = [Path(config_file(name)).absolute() for name in named], values_of(ENTRY, words)
    for file in files:
        read_yaml(file)
    for entry in entries:
        read_entry(entry)
    if any(re.match("-s|--snakefile", word) for word in words):  # it reads Snakemake's `config`
        others = [word for word in words if not word.startswith((FILE, ENTRY))]
        given = {"--configfile": [*map(str, files)], "--config": entries}
        return [*others, *(w for flag, own in given.items() if own for w in (flag, *own))], {}
    # A flag stays in the place of each, since it may end another flag's list of values.
    others = [ours if word.startswith((FILE, ENTRY)) else word for word in words]
    typed = [*(f"{FILE}{file}" for file in files), *(ENTRY + entry for entry in entries)]
    return [ours, *others], {TYPED_FLAGS: json.dumps(typed)}


def config_of_workflow(
    base: Path,
    files: Sequence[Path],
    overrides: Mapping[str, Any],
    entries: Sequence[str] | None,
    targets: Sequence[str] = (),
) -> "Config":
    """The arguments after `base` are what Snakemake read.

    Of a flag that is given twice it keeps only the last, so the command line is read again.
    """
    from oneshot_fl.config.load import load_config
    from oneshot_fl.plan.targets import narrowed_config

    def load(files: Sequence[Path], overrides: Mapping[str, Any], entries: list[str]) -> "Config":
        given = [*entries, *(f"{key}={value}" for key, value in overrides.items())]
        config = load_config([base, *files], overrides, entries, partial(narrowed_config, targets))
        return config.read_from(files, given)

    if handed := os.environ.get(TYPED_FLAGS):
        words = json.loads(handed)
        named = [*map(Path, values_of(FILE, words))]
        return load(named or files, overrides, values_of(ENTRY, words))
    words = one_flag_each(sys.argv[1:])
    named, typed = [*map(Path, values_of(FILE, words))], values_of(ENTRY, words)
    # Under a profile or Snakemake's Python interface, the command line may not be their source.
    if files and [path.name for path in named[-len(files) :]] == [path.name for path in files]:
        files = [*(_earlier_file(path, words) for path in named[: -len(files)]), *files]
    if entries and typed[-len(entries) :] == list(entries):
        return load(files, {}, typed)
    return load(files, overrides, [])


def _earlier_file(path: Path, words: Sequence[str]) -> Path:
    if not path.is_absolute() and any(re.match("-d|--directory", word) for word in words):
        raise UserError(f"With --directory, name {path} and the others after one --configfile.")
    return Path(config_file(str(path)))
