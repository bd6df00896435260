# Gather the clients' predictions, and score their ensemble at each checkpoint.
use rule stage as ensemble_checkpoints with:
    pathvars:
        rule="ensemble_checkpoints",
    input:
        unpack(planned("dataset", "split", "clients")),
    output:
        done("ensembles"),
    conda:
        "../../envs/cpu.yaml"


# What each client's checkpoints add on the hold-out, for other seeds to learn from.
use rule stage as score_checkpoints with:
    pathvars:
        rule="score_checkpoints",
    input:
        unpack(planned("dataset", "split", "clients")),
    output:
        done("checkpoint_scores"),
    conda:
        "../../envs/cpu.yaml"


# Pick each client's checkpoint with a network that learned from other seeds.
use rule stage as select_checkpoints with:
    pathvars:
        rule="select_checkpoints",
    input:
        unpack(planned("dataset", "split", "clients", "other_scores")),
    output:
        done("selections"),
    conda:
        "../../envs/cpu.yaml"


# A method that gets the clients' predictions.
use rule stage as train_aggregator with:
    pathvars:
        rule="train_aggregator",
    input:
        unpack(planned("ensemble", "selection", "uploads")),
    output:
        done("aggregators"),


# A method that gets the clients' models.
use rule stage as combine_models with:
    pathvars:
        rule="combine_models",
    input:
        unpack(planned("dataset", "split", "weights", "clients", "uploads", "unlabelled")),
    output:
        done("students"),


# A method that gets the clients' samples, and so needs no trained clients.
use rule stage as train_global_model with:
    pathvars:
        rule="train_global_model",
    input:
        unpack(planned("dataset", "split", "weights")),
    output:
        done("global_models"),


# With `tune`: keep the candidate whose validation job scored best on hold-out data.
use rule stage as choose_candidate with:
    pathvars:
        rule="choose_candidate",
    input:
        unpack(planned("other_candidates", "other_validations")),
    output:
        done("choices"),
    conda:
        "../../envs/cpu.yaml"
