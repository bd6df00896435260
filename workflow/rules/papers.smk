rule plot_figure:
    """One of the papers' figures."""
    localrule: True
    input:
        unpack(schedule.inputs("plot_figure")),
    output:
        [report(file, category="Figures") for file in schedule.files("plot_figure")],
    wildcard_constraints:
        name="[^/]+",
    params:
        view=schedule.task("plot_figure"),
    log:
        schedule.log("plot_figure"),
    benchmark:
        schedule.benchmark("plot_figure")
    conda:
        "../../envs/cpu.yaml"
    script:
        "../scripts/plot_figure.py"


rule tabulate_table:
    """One of the papers' tables."""
    localrule: True
    input:
        unpack(schedule.inputs("tabulate_table")),
    output:
        [report(file, category="Tables") for file in schedule.files("tabulate_table")],
    wildcard_constraints:
        name="[^/]+",
    params:
        view=schedule.task("tabulate_table"),
    log:
        schedule.log("tabulate_table"),
    benchmark:
        schedule.benchmark("tabulate_table")
    conda:
        "../../envs/cpu.yaml"
    script:
        "../scripts/tabulate_table.py"


# So that `snakemake pretraining_fig1` works.
for target in PAPER_TARGETS:

    rule:
        name:
            target
        localrule: True
        input:
            schedule.files(rule_of_target(target), target),
