"""The workflow's own files: inside an installed wheel, or around `src` in a checkout."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from oneshot_fl.errors import UserError
from oneshot_fl.store.files import write_text

_PACKAGE = Path(__file__).resolve().parents[1]
PROJECT = _PACKAGE / "project" if (_PACKAGE / "project").is_dir() else _PACKAGE.parents[1]
_STARTERS = {
    "config.yaml": "config/starter.yaml",
    "profiles/slurm/config.yaml": "profiles/slurm/config.yaml",
    "profiles/slurm/cluster.yaml": "profiles/slurm/cluster.yaml",
}


def config_file(word: str) -> str:
    """A file of the user's if there is one; otherwise `demo` or `config/demo.yaml` is ours."""
    name = word.removeprefix("config/").removesuffix(".yaml")
    shipped = PROJECT / "config" / f"{name}.yaml"
    # A missing config.yaml is a mistake, and must not start both papers.
    is_ours = name != "config" and "/" not in name and os.access(shipped, os.F_OK)
    return str(shipped) if is_ours and not Path(word).is_file() else word


def default_config() -> list[str]:
    """With no --configfile, the file that `init` wrote. Otherwise both papers would start."""
    if not Path("config.yaml").is_file():
        return []
    print("Using config.yaml, as there is no --configfile.", file=sys.stderr, flush=True)
    return ["config.yaml"]


def write_starters(folder: Path, *, force: bool) -> None:
    for name, source in _STARTERS.items():
        if os.path.lexists(target := folder / name) and not force:
            print(f"Kept {target}, which exists. --force replaces it.")
            continue
        try:
            write_text(target, (PROJECT / source).read_text(encoding="utf-8"))
        except OSError as error:
            raise UserError(
                f"Cannot write {target}: {error.strerror}. Choose another folder."
            ) from None
        print(f"Wrote {target}.")
    print(f"Next, in {folder.absolute()}: oneshot-fl run --configfile config.yaml --cores 2")


def run_snakemake(words: list[str]) -> NoReturn:
    from oneshot_fl.cli.arguments import snakemake_arguments
    from oneshot_fl.cli.follow import follow

    show_text = not {"--show-snakemake", "--verbose"}.isdisjoint(words)
    words, environment = snakemake_arguments([w for w in words if w != "--show-snakemake"])
    os.environ |= environment
    sys.exit(follow([sys.executable, "-m", "snakemake", *words], show_text=show_text))
