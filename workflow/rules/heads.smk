# A transformers model. It runs on the login node, because compute nodes are often offline.
use rule stage as fetch_backbone with:
    localrule: True
    pathvars:
        rule="fetch_backbone",
    input:
        unpack(planned()),
    output:
        done("backbones"),


# Every image through a frozen backbone, once for all seeds and splits.
use rule stage as extract_features with:
    pathvars:
        rule="extract_features",
    input:
        unpack(planned("dataset", "weights")),
    output:
        done("features"),


# One client's additive statistics.
use rule stage as summarize_client with:
    pathvars:
        rule="summarize_client",
    input:
        unpack(planned("dataset", "split", "features")),
    output:
        done("summaries"),
    conda:
        "../../envs/cpu.yaml"


# Add up the statistics, solve for the head and score it.
use rule stage as solve_head with:
    pathvars:
        rule="solve_head",
    input:
        unpack(planned("dataset", "split", "features", "summaries")),
    output:
        done("heads"),
    conda:
        "../../envs/cpu.yaml"
