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


# One of the papers' figures.
use rule summary as plot_figure with:
    localrule: True
    pathvars:
        rule="plot_figure",
    input:
        metrics=drawn_from("plot_figure"),
    output:
        figure=reported(f"{RESULTS}/figures/{{name}}", "pdf png csv", "Figures"),


# One of the papers' tables.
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


# So that `snakemake pretraining_fig1` works.
for target in PAPER_TARGETS:

    rule:
        name:
            target
        localrule: True
        input:
            stage_of_target(target).files_of(RESULTS, target),
