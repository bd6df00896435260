rule check_torch_build:
    """Before anything is submitted: does torch have code for every GPU of the profile?"""
    localrule: True
    output:
        touch(f"{schedule.scratch}/torch-checked"),
    params:
        gpus=schedule.cluster and schedule.cluster.gpus_in_use(),
    retries: 0
    log:
        f"{RESULTS}/logs/check_torch_build/check.log",
    benchmark:
        f"{RESULTS}/benchmarks/check_torch_build/check.tsv"
    conda:
        "../../envs/gpu.yaml"
    script:
        "../scripts/check_torch_build.py"


# It runs on the login node, because compute nodes are often offline.
use rule stage as fetch_weights with:
    localrule: True
    pathvars:
        rule="fetch_weights",
    input:
        unpack(planned()),
    output:
        done("weights"),


# An entry under `pretrained`: pooled training on another dataset.
use rule stage as pretrain_model with:
    pathvars:
        rule="pretrain_model",
    input:
        unpack(planned("other_dataset", "other_split")),
    output:
        done("pretrained"),


# One client, seed and α.
use rule stage as train_client with:
    pathvars:
        rule="train_client",
    input:
        unpack(planned("dataset", "split", "weights")),
    output:
        done("clients"),


# After a change of `test_size`: a stored client or fused model, scored on the new test set.
use rule stage as rescore with:
    pathvars:
        rule="rescore",
    input:
        unpack(planned("dataset", "split", "weights", "other_trained")),
    output:
        done("rescored"),


# What a trained client sends besides its model, for a method that has an `upload`.
use rule stage as compute_upload with:
    pathvars:
        rule="compute_upload",
    input:
        unpack(planned("dataset", "split", "own")),
    output:
        done("uploads"),


# Several clients' jobs at once on one GPU, with all their inputs.
use rule stage as train_clients with:
    pathvars:
        rule="train_clients",
    input:
        unpack(planned()),
    output:
        touch(f"{schedule.scratch}/packs/{{name}}.done"),
    resources:
        **schedule.resources(WHOLE_GPU),


# On a cluster: several short jobs one after another, with all their inputs.
use rule stage as run_group with:
    pathvars:
        rule="run_group",
    input:
        unpack(planned()),
    output:
        touch(f"{schedule.scratch}/groups/{{name}}.done"),
