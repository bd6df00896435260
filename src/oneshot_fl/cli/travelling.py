"""The commands that move results between machines. Each imports its work when called."""

from pathlib import Path
from typing import Annotated

import typer

from oneshot_fl.cli.planning import ConfigFiles, More, Overrides
from oneshot_fl.errors import UserError


def archive(
    results: Annotated[Path, typer.Option(metavar="DIR", help="A `results_dir`.")] = Path(
        "results"
    ),
    out: Annotated[Path, typer.Option(metavar="FILE.zip", help="The file to write.")] = Path(
        "results.zip"
    ),
    force: Annotated[bool, typer.Option("--force", help="Replace that file if it exists.")] = False,
) -> None:
    """Write one small file for a paper's supplement, with no sample and no local path.

    It has the tables, the config, the plug-ins' source, the versions and the data's digests.
    """
    from rich.filesize import decimal

    from oneshot_fl.cli.archive import write_archive

    write_archive(results.expanduser(), out := out.expanduser(), force=force)
    print(f"Archive, {decimal(out.stat().st_size)}: {out.absolute()}")


def import_results(
    other_results: Annotated[Path, typer.Argument(help="The other machine's `results_dir`.")],
    configfile: ConfigFiles = None,
    config: Overrides = None,
    more: More = None,
) -> None:
    """Check another store's finished jobs and copy them into this config's. None is replaced."""
    from oneshot_fl.cli.arguments import config_from_arguments
    from oneshot_fl.data.messages import some_of
    from oneshot_fl.plan.importing import DAMAGED, IMPORTED, SAME, import_jobs

    results = config_from_arguments(configfile or [], config or [], more or []).results_dir
    fates = {IMPORTED: list[str]()} | import_jobs(other_results.expanduser(), results)
    for fate, jobs in fates.items():
        listed = "" if fate in (IMPORTED, SAME) else ":\n  " + some_of(jobs, 5, "\n  ")
        print(f"{len(jobs):,} {'job' if len(jobs) == 1 else 'jobs'} {fate}{listed}")
    if DAMAGED in fates:
        raise UserError("Copy the damaged jobs again and repeat this, or let a run compute them.")
    print(f"`oneshot-fl run` brings the tables and figures in {results} up to date.")
