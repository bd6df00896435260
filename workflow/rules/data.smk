# It runs on the login node, because compute nodes are often offline.
use rule stage as download_dataset with:
    localrule: True
    pathvars:
        rule="download_dataset",
    input:
        unpack(planned()),
    output:
        done("downloads"),
    conda:
        "../../envs/cpu.yaml"


# Decode or tokenise once, into arrays that every job memory-maps.
use rule stage as prepare_dataset with:
    pathvars:
        rule="prepare_dataset",
    input:
        unpack(planned("download", "weights")),
    output:
        done("datasets"),
    conda:
        "../../envs/cpu.yaml"


# Deal the samples to clients, and set their hold-outs aside.
use rule stage as partition_dataset with:
    pathvars:
        rule="partition_dataset",
    input:
        unpack(planned("dataset")),
    output:
        done("splits"),
    conda:
        "../../envs/cpu.yaml"


# Corrupt the clients' images or labels. Later jobs take the result as their dataset and split.
use rule stage as skew_dataset with:
    pathvars:
        rule="skew_dataset",
    input:
        unpack(planned("other_dataset", "other_split")),
    output:
        done("skewed_datasets"),
    conda:
        "../../envs/cpu.yaml"
