rule collect_metrics:
    """One row per run and method."""
    localrule: True
    input:
        unpack(schedule.inputs("collect_metrics")),
    output:
        schedule.files("collect_metrics"),
    wildcard_constraints:
        name="[^/]+",
    params:
        view=schedule.task("collect_metrics"),
    log:
        schedule.log("collect_metrics"),
    benchmark:
        schedule.benchmark("collect_metrics")
    conda:
        "../../envs/cpu.yaml"
    script:
        "../scripts/collect_metrics.py"


rule plot_study:
    """The default plot of any study."""
    localrule: True
    input:
        unpack(schedule.inputs("plot_study")),
    output:
        [report(file, category="Studies") for file in schedule.files("plot_study")],
    wildcard_constraints:
        name="[^/]+",
    params:
        view=schedule.task("plot_study"),
    log:
        schedule.log("plot_study"),
    benchmark:
        schedule.benchmark("plot_study")
    conda:
        "../../envs/cpu.yaml"
    script:
        "../scripts/plot_study.py"


rule tabulate_study:
    """The default table of any study."""
    localrule: True
    input:
        unpack(schedule.inputs("tabulate_study")),
    output:
        [report(file, category="Studies") for file in schedule.files("tabulate_study")],
    wildcard_constraints:
        name="[^/]+",
    params:
        view=schedule.task("tabulate_study"),
    log:
        schedule.log("tabulate_study"),
    benchmark:
        schedule.benchmark("tabulate_study")
    conda:
        "../../envs/cpu.yaml"
    script:
        "../scripts/tabulate_study.py"


rule plot_partition:
    """Samples by class and client."""
    localrule: True
    input:
        unpack(schedule.inputs("plot_partition")),
    output:
        [report(file, category="Studies") for file in schedule.files("plot_partition")],
    wildcard_constraints:
        name="[^/]+",
    params:
        view=schedule.task("plot_partition"),
    log:
        schedule.log("plot_partition"),
    benchmark:
        schedule.benchmark("plot_partition")
    conda:
        "../../envs/cpu.yaml"
    script:
        "../scripts/plot_partition.py"


rule plot_synthesis:
    """The synthesis losses and the students' agreement with the ensemble, by epoch."""
    localrule: True
    input:
        unpack(schedule.inputs("plot_synthesis")),
    output:
        [report(file, category="Studies") for file in schedule.files("plot_synthesis")],
    wildcard_constraints:
        name="[^/]+",
    params:
        view=schedule.task("plot_synthesis"),
    log:
        schedule.log("plot_synthesis"),
    benchmark:
        schedule.benchmark("plot_synthesis")
    conda:
        "../../envs/cpu.yaml"
    script:
        "../scripts/plot_synthesis.py"


rule report:
    """One self-contained page."""
    localrule: True
    input:
        unpack(schedule.inputs("report")),
    output:
        schedule.files("report"),
    params:
        view=schedule.task("report"),
    log:
        schedule.log("report", "report"),
    benchmark:
        schedule.benchmark("report", "report")
    conda:
        "../../envs/cpu.yaml"
    script:
        "../scripts/report.py"
