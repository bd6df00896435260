# One row per run and method.
use rule summary as collect_metrics with:
    localrule: True
    pathvars:
        rule="collect_metrics",
    input:
        results=drawn_from("collect_metrics"),
    output:
        metrics=f"{RESULTS}/{{name}}/metrics.csv",
        curves=f"{RESULTS}/{{name}}/curves.csv",
        splits=f"{RESULTS}/{{name}}/splits.csv",
        confusion=f"{RESULTS}/{{name}}/confusion.csv",
        groups=f"{RESULTS}/{{name}}/groups.csv",
        tuning=f"{RESULTS}/{{name}}/tuning.csv",
        study=f"{RESULTS}/{{name}}/study.json",
        inputs=f"{RESULTS}/{{name}}/inputs.json",


# The default plots of any study.
use rule summary as plot_study with:
    localrule: True
    pathvars:
        rule="plot_study",
    input:
        metrics=drawn_from("plot_study"),
    output:
        accuracy=reported(f"{RESULTS}/{{name}}/accuracy", "pdf png", "Studies"),
        confusion=reported(f"{RESULTS}/{{name}}/confusion", "pdf png", "Studies"),


# The default tables of any study.
use rule summary as tabulate_study with:
    localrule: True
    pathvars:
        rule="tabulate_study",
    input:
        metrics=drawn_from("tabulate_study"),
    output:
        summary=reported(f"{RESULTS}/{{name}}/summary", "csv md tex", "Studies"),
        comparison=reported(f"{RESULTS}/{{name}}/comparison", "csv md tex", "Studies"),
        classes=reported(f"{RESULTS}/{{name}}/classes", "csv md tex", "Studies"),


# Samples by class and client.
use rule summary as plot_partition with:
    localrule: True
    pathvars:
        rule="plot_partition",
    input:
        metrics=drawn_from("plot_partition"),
    output:
        partition=reported(f"{RESULTS}/{{name}}/partition", "pdf png", "Studies"),


# The synthesis losses and the students' agreement with the ensemble, by epoch.
use rule summary as plot_synthesis with:
    localrule: True
    pathvars:
        rule="plot_synthesis",
    input:
        metrics=drawn_from("plot_synthesis"),
    output:
        synthesis=reported(f"{RESULTS}/{{name}}/synthesis", "pdf png", "Studies"),


# A declared figure, or one of the papers'.
use rule summary as plot_figure with:
    localrule: True
    pathvars:
        rule="plot_figure",
    input:
        metrics=drawn_from("plot_figure"),
    output:
        figure=reported(f"{RESULTS}/figures/{{name}}", "pdf png csv", "Figures"),


# A declared table, or one of the papers'.
use rule summary as tabulate_table with:
    localrule: True
    pathvars:
        rule="tabulate_table",
    input:
        metrics=drawn_from("tabulate_table"),
    output:
        table=reported(f"{RESULTS}/tables/{{name}}", "csv md tex", "Tables"),


# One self-contained page.
use rule summary as report with:
    localrule: True
    input:
        figures_and_tables=drawn_from("report"),
    output:
        page=f"{RESULTS}/report.html",
    log:
        f"{RESULTS}/logs/report/report.link",
    benchmark:
        f"{RESULTS}/benchmarks/report/report.tsv"


# So that `snakemake NAME` works. A cluster job has no config, and needs none of these.
named_targets = targets_of(checked_config) if workflow.is_main_process else {}
for target, (maker, _) in named_targets.items():

    rule:
        name:
            target
        localrule: True
        input:
            maker.files_of(RESULTS, target),
