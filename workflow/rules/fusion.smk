rule train_stage:
    """One client in one stage of FuseFL, behind everyone's frozen modules."""
    input:
        unpack(schedule.inputs("train_stage", ancient)),
    output:
        schedule.result("train_stage"),
    params:
        task=schedule.task("train_stage"),
    threads: schedule.threads("train_stage")
    priority: schedule.priority("train_stage")
    resources:
        **schedule.resources("train_stage"),
    log:
        schedule.log("train_stage"),
    benchmark:
        schedule.benchmark("train_stage")
    conda:
        "../../envs/gpu.yaml"
    script:
        "../scripts/train_stage.py"


rule fuse_stage:
    """Put the clients' modules of one stage beside the earlier ones."""
    input:
        unpack(schedule.inputs("fuse_stage", ancient)),
    output:
        schedule.result("fuse_stage"),
    params:
        task=schedule.task("fuse_stage"),
    priority: schedule.priority("fuse_stage")
    resources:
        **schedule.resources("fuse_stage"),
    log:
        schedule.log("fuse_stage"),
    benchmark:
        schedule.benchmark("fuse_stage")
    conda:
        "../../envs/cpu.yaml"
    script:
        "../scripts/fuse_stage.py"


rule summarize_features:
    """One client's feature statistics, for the calibration."""
    input:
        unpack(schedule.inputs("summarize_features", ancient)),
    output:
        schedule.result("summarize_features"),
    params:
        task=schedule.task("summarize_features"),
    threads: schedule.threads("summarize_features")
    priority: schedule.priority("summarize_features")
    resources:
        **schedule.resources("summarize_features"),
    log:
        schedule.log("summarize_features"),
    benchmark:
        schedule.benchmark("summarize_features")
    conda:
        "../../envs/gpu.yaml"
    script:
        "../scripts/summarize_features.py"


rule finish_fusion:
    """Calibrate the fused model, score it and store it."""
    input:
        unpack(schedule.inputs("finish_fusion", ancient)),
    output:
        schedule.result("finish_fusion"),
    params:
        task=schedule.task("finish_fusion"),
    threads: schedule.threads("finish_fusion")
    priority: schedule.priority("finish_fusion")
    resources:
        **schedule.resources("finish_fusion"),
    log:
        schedule.log("finish_fusion"),
    benchmark:
        schedule.benchmark("finish_fusion")
    conda:
        "../../envs/gpu.yaml"
    script:
        "../scripts/finish_fusion.py"


rule train_probes:
    """Estimate what a model's features hold at each depth."""
    input:
        unpack(schedule.inputs("train_probes", ancient)),
    output:
        schedule.result("train_probes"),
    params:
        task=schedule.task("train_probes"),
    threads: schedule.threads("train_probes")
    priority: schedule.priority("train_probes")
    resources:
        **schedule.resources("train_probes"),
    log:
        schedule.log("train_probes"),
    benchmark:
        schedule.benchmark("train_probes")
    conda:
        "../../envs/gpu.yaml"
    script:
        "../scripts/train_probes.py"
