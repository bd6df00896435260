# What the rules share. Each names its inputs, its outputs and itself. `localrule` is not inherited.


rule stage:
    """A job of the store. Its wildcard is the result's name: its settings, and a token of its code."""
    pathvars:
        rule="stage",
    params:
        job=schedule.job,
    threads: schedule.threads
    priority: schedule.priority
    resources:
        **schedule.resources(),
    log:
        f"{RESULTS}/logs/<rule>/{{name}}.link",
    benchmark:
        f"{RESULTS}/benchmarks/<rule>/{{name}}.tsv"
    conda:
        "../../envs/gpu.yaml"
    script:
        "../scripts/run_job.py"


rule summary:
    """A job that makes tables or figures. Its wildcard is a study, or one of the papers' targets."""
    pathvars:
        rule="summary",
    wildcard_constraints:
        name="[^/]+",
    params:
        job=schedule.report_job,
    log:
        f"{RESULTS}/logs/<rule>/{{name}}.link",
    benchmark:
        f"{RESULTS}/benchmarks/<rule>/{{name}}.tsv"
    conda:
        "../../envs/cpu.yaml"
    script:
        "../scripts/run_job.py"
