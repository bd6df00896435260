rule ensemble_checkpoints:
    """Gather the clients' predictions, and score their ensemble at each checkpoint."""
    input:
        unpack(schedule.inputs("ensemble_checkpoints", ancient)),
    output:
        schedule.result("ensemble_checkpoints"),
    params:
        task=schedule.task("ensemble_checkpoints"),
    priority: schedule.priority("ensemble_checkpoints")
    resources:
        **schedule.resources("ensemble_checkpoints"),
    log:
        schedule.log("ensemble_checkpoints"),
    benchmark:
        schedule.benchmark("ensemble_checkpoints")
    conda:
        "../../envs/cpu.yaml"
    script:
        "../scripts/ensemble_checkpoints.py"


rule score_checkpoints:
    """What each client's checkpoints add on the hold-out, for other seeds to learn from."""
    input:
        unpack(schedule.inputs("score_checkpoints", ancient)),
    output:
        schedule.result("score_checkpoints"),
    params:
        task=schedule.task("score_checkpoints"),
    priority: schedule.priority("score_checkpoints")
    resources:
        **schedule.resources("score_checkpoints"),
    log:
        schedule.log("score_checkpoints"),
    benchmark:
        schedule.benchmark("score_checkpoints")
    conda:
        "../../envs/cpu.yaml"
    script:
        "../scripts/score_checkpoints.py"


rule select_checkpoints:
    """Pick each client's checkpoint with a network that learned from other seeds."""
    input:
        unpack(schedule.inputs("select_checkpoints", ancient)),
    output:
        schedule.result("select_checkpoints"),
    params:
        task=schedule.task("select_checkpoints"),
    priority: schedule.priority("select_checkpoints")
    resources:
        **schedule.resources("select_checkpoints"),
    log:
        schedule.log("select_checkpoints"),
    benchmark:
        schedule.benchmark("select_checkpoints")
    conda:
        "../../envs/cpu.yaml"
    script:
        "../scripts/select_checkpoints.py"


rule train_aggregator:
    """Combine the clients' predictions."""
    input:
        unpack(schedule.inputs("train_aggregator", ancient)),
    output:
        schedule.result("train_aggregator"),
    params:
        task=schedule.task("train_aggregator"),
    threads: schedule.threads("train_aggregator")
    priority: schedule.priority("train_aggregator")
    resources:
        **schedule.resources("train_aggregator"),
    log:
        schedule.log("train_aggregator"),
    benchmark:
        schedule.benchmark("train_aggregator")
    conda:
        "../../envs/gpu.yaml"
    script:
        "../scripts/train_aggregator.py"


rule train_global_model:
    """The multi-round and central baselines, which need no trained clients."""
    input:
        unpack(schedule.inputs("train_global_model", ancient)),
    output:
        schedule.result("train_global_model"),
    params:
        task=schedule.task("train_global_model"),
    threads: schedule.threads("train_global_model")
    priority: schedule.priority("train_global_model")
    resources:
        **schedule.resources("train_global_model"),
    log:
        schedule.log("train_global_model"),
    benchmark:
        schedule.benchmark("train_global_model")
    conda:
        "../../envs/gpu.yaml"
    script:
        "../scripts/train_global_model.py"


rule combine_models:
    """Average the clients' weights, or distil their ensemble into one student."""
    input:
        unpack(schedule.inputs("combine_models", ancient)),
    output:
        schedule.result("combine_models"),
    params:
        task=schedule.task("combine_models"),
    threads: schedule.threads("combine_models")
    priority: schedule.priority("combine_models")
    resources:
        **schedule.resources("combine_models"),
    log:
        schedule.log("combine_models"),
    benchmark:
        schedule.benchmark("combine_models")
    conda:
        "../../envs/gpu.yaml"
    script:
        "../scripts/combine_models.py"
