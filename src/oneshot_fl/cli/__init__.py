"""The `oneshot-fl` command. Each subcommand imports what it needs, so that `--help` is instant."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from oneshot_fl.cli import federation, planning, travelling
from oneshot_fl.cli.arguments import Commands
from oneshot_fl.cli.inspect import inspect
from oneshot_fl.cli.planning import ConfigFiles, More, Overrides
from oneshot_fl.cli.project import run_snakemake, write_starters

if TYPE_CHECKING:
    from oneshot_fl.plan.plan import Plan

app = typer.Typer(
    cls=Commands,
    help="One-shot federated learning: run experiments, or build one model from several sites.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _planned(
    files: list[Path] | None, overrides: list[str] | None, more: list[str] | None
) -> "Plan":
    from oneshot_fl.cli.arguments import config_from_arguments
    from oneshot_fl.plan.plan import Plan

    return Plan(config_from_arguments(files or [], overrides or [], more or []))


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")] = Path(),
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
) -> None:
    """Write a commented config and the Slurm profile. Files that exist are kept."""
    write_starters(folder, force=force)


@app.command(
    context_settings={
        "allow_extra_args": True,
        "ignore_unknown_options": True,
        "allow_interspersed_args": False,
    }
)
def run(context: typer.Context) -> None:
    """Run the workflow here, as in `run --configfile config.yaml --cores 2`.

    It shows a progress bar, or with `--show-snakemake` all of Snakemake's text. Every other flag
    goes on to Snakemake. `--configfile demo` names one of the shipped configs. Files of your own
    that lie where the report or a figure goes are replaced only with `--force`.
    """
    run_snakemake(context.args)


for preparing in (planning.doctor, planning.plan, planning.clean):
    app.command()(preparing)


@app.command()
def status(configfile: ConfigFiles = None, config: Overrides = None, more: More = None) -> None:
    """Progress per study, and the failed jobs with their cause and log."""
    from oneshot_fl.cli.show_plan import show_status

    show_status(_planned(configfile, config, more))


@app.command()
def report(
    configfile: ConfigFiles = None,
    config: Overrides = None,
    more: More = None,
    results: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="DIR_OR_ZIP",
            help="Redraw everything from these folders or archives, with no store, data or torch. "
            "Studies of one name are joined. Of a config, only `figures` and `targets` are read.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write to this folder, and only what may be shared."),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Also replace files that were edited, or are others'.")
    ] = False,
) -> None:
    """Figures and a page from what has finished, with the gaps marked. Safe during a run."""
    from oneshot_fl.cli.reporting import redraw_report, write_partial_report

    if results:
        entries = [*(config or []), *(more or [])]
        page = redraw_report(results, configfile or [], entries, out, force=force)
    else:
        page = write_partial_report(_planned(configfile, config, more), out, force=force)
    print(f"Report: {page.absolute()}")


app.command()(travelling.archive)
app.command("import")(travelling.import_results)


@app.command()
def schema(configfile: ConfigFiles = None, config: Overrides = None, more: More = None) -> None:
    """Print a JSON schema for your editor, with the names and settings of the config's plug-ins."""
    from oneshot_fl.cli.arguments import config_from_arguments
    from oneshot_fl.cli.schema import schema as editor_schema

    config_from_arguments(configfile or [], config or [], more or [])
    print(editor_schema(), end="")


for command in (
    federation.contribute,
    federation.combine,
    federation.predict,
    federation.evaluate,
    federation.export,
    inspect,
):
    app.command()(command)
