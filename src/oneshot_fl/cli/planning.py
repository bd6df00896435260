"""The commands that prepare for a run or tidy up after one. Each imports its work when called."""

import os
from pathlib import Path
from typing import Annotated

import typer

from oneshot_fl.errors import UserError

# Snakemake takes `--configfile A B` and `--config a=1 b=2`, so the same words must work here.
ConfigFiles = Annotated[
    list[Path] | None,
    typer.Option("--configfile", "--configfiles", help="A file to merge over config/config.yaml."),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--config", help="KEY=VALUE that wins over files, such as override.epochs=1."),
]
More = Annotated[list[str] | None, typer.Argument(hidden=True)]
ProfileFolder = Annotated[
    Path | None, typer.Option("--profile", metavar="DIR", help="Your Slurm profile's folder.")
]


def plan(
    target: Annotated[
        list[str] | None,
        typer.Argument(help="A figure or table, by name or path. Only what it needs is planned."),
    ] = None,
    configfile: ConfigFiles = None,
    config: Overrides = None,
    profile: ProfileFolder = None,
    budget: Annotated[
        float | None,
        typer.Option(metavar="HOURS", help="Choose what to run in this many GPU-hours."),
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, help="The fewest seeds that complete a figure; 2 if unset.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Where the choice goes; budget-HOURS.yaml if unset.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace that file if it exists.")] = False,
) -> None:
    """What would run and why, what is reused, and the time and disk that it needs."""
    from oneshot_fl.cli.arguments import base_config, config_from_arguments, is_target
    from oneshot_fl.cli.show_plan import show_plan
    from oneshot_fl.config.load import load_config
    from oneshot_fl.plan.cluster import load_profile
    from oneshot_fl.plan.plan import Plan

    if budget is None and (seeds or out or force):
        raise UserError("--seeds, --out and --force belong to a budget. Add --budget HOURS.")
    # Without --configfile, a bare word may be a config's name, as in `plan demo`.
    targets = [w for w in target or [] if is_target(w) or (configfile and w.isidentifier())]
    if targets and budget is not None:
        raise UserError("--budget chooses among all figures. Give it, or a target.")
    more = [word for word in target or [] if word not in targets]
    given = config_from_arguments(configfile or [], config or [], more, targets)
    cluster = load_profile(profile) if profile else None
    if budget is None:
        return show_plan(Plan(given), cluster, targets)
    from oneshot_fl.cli.show_budget import show_budget

    shipped = load_config([base_config()])
    out = out or Path(f"budget-{budget:g}.yaml")
    show_budget(given, shipped, cluster, budget, least_seeds=seeds or 2, out=out, replace=force)


def clean(
    configs: Annotated[
        list[str] | None,
        typer.Argument(help="Each is planned alone. `a.yaml,b.yaml` is b merged over a."),
    ] = None,
    configfile: Annotated[
        list[str] | None, typer.Option("--configfile", "--configfiles", help="The same as CONFIGS.")
    ] = None,
    config: Overrides = None,
    study: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Give up this study's jobs. It can be repeated."),
    ] = None,
    unrecorded: Annotated[
        bool, typer.Option("--unrecorded", help="Give up the jobs of no recorded study.")
    ] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Delete what nothing keeps.")] = False,
) -> None:
    """List the stored jobs with their size and study, and remove those that no study uses."""
    from oneshot_fl.cli.clean import clean as clean_store

    # As for other commands, a word after either flag is a file or a KEY=VALUE by its form.
    words = [*(configfile or []), *(config or []), *(configs or [])]
    entries = [word for word in words if "=" in word and not os.access(word, os.F_OK)]
    files = [word for word in words if word not in entries]
    clean_store(files, entries, study or [], unrecorded=unrecorded, remove=remove)


def doctor(
    configfile: ConfigFiles = None,
    config: Overrides = None,
    more: More = None,
    profile: ProfileFolder = None,
    wait: Annotated[
        float, typer.Option(min=0, metavar="MINUTES", help="How long to wait for Slurm's jobs.")
    ] = 30,
) -> None:
    """Check this machine, or each kind of node of a profile, and measure the GPUs for `plan`."""
    from oneshot_fl.cli.arguments import config_from_arguments
    from oneshot_fl.cluster.doctor import examine
    from oneshot_fl.plan.cluster import load_profile

    given = config_from_arguments(configfile or [], config or [], more or [])
    faults = examine(given, load_profile(profile) if profile else None, wait)
    raise typer.Exit(int(faults > 0))
