"""One-shot federated learning experiments. Start with README.md; the rules are in workflow/rules."""

from snakemake.utils import min_version

min_version("9.27")


include: "workflow/rules/setup.smk"
include: "workflow/rules/data.smk"
include: "workflow/rules/training.smk"
include: "workflow/rules/methods.smk"
include: "workflow/rules/fusion.smk"
include: "workflow/rules/heads.smk"
include: "workflow/rules/figures.smk"
include: "workflow/rules/papers.smk"


rule all:
    localrule: True
    default_target: True
    input:
        all_outputs,


onstart:
    start_run()


onsuccess:
    finish_run(succeeded=True)


onerror:
    finish_run(succeeded=False)
