# One client in one stage of FuseFL, behind everyone's frozen modules.
use rule stage as train_stage with:
    pathvars:
        rule="train_stage",
    input:
        unpack(planned("dataset", "split", "weights", "fusion", "own")),
    output:
        done("stages"),


# Put the clients' modules of one stage beside the earlier ones.
use rule stage as fuse_stage with:
    pathvars:
        rule="fuse_stage",
    input:
        unpack(planned("fusion", "clients")),
    output:
        done("fusions"),
    conda:
        "../../envs/cpu.yaml"


# One client's feature statistics, for the calibration.
use rule stage as summarize_features with:
    pathvars:
        rule="summarize_features",
    input:
        unpack(planned("dataset", "split", "fused")),
    output:
        done("statistics"),


# Calibrate the fused model, score it and store it.
use rule stage as finish_fusion with:
    pathvars:
        rule="finish_fusion",
    input:
        unpack(planned("dataset", "split", "fused", "statistics")),
    output:
        done("fused_models"),


# Estimate what a model's features hold at each depth.
use rule stage as train_probes with:
    pathvars:
        rule="train_probes",
    input:
        unpack(planned("dataset", "split", "clients", "fused")),
    output:
        done("probes"),
