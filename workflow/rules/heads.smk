rule fetch_backbone:
    """A transformers model. Local, because compute nodes are often offline."""
    localrule: True
    output:
        schedule.result("fetch_backbone"),
    params:
        task=schedule.task("fetch_backbone"),
    priority: schedule.priority("fetch_backbone")
    log:
        schedule.log("fetch_backbone"),
    benchmark:
        schedule.benchmark("fetch_backbone")
    conda:
        "../../envs/gpu.yaml"
    script:
        "../scripts/fetch_backbone.py"


rule extract_features:
    """Every image through a frozen backbone, once for all seeds and splits."""
    input:
        unpack(schedule.inputs("extract_features", ancient)),
    output:
        schedule.result("extract_features"),
    params:
        task=schedule.task("extract_features"),
    threads: schedule.threads("extract_features")
    priority: schedule.priority("extract_features")
    resources:
        **schedule.resources("extract_features"),
    log:
        schedule.log("extract_features"),
    benchmark:
        schedule.benchmark("extract_features")
    conda:
        "../../envs/gpu.yaml"
    script:
        "../scripts/extract_features.py"


rule summarize_client:
    """One client's additive statistics."""
    input:
        unpack(schedule.inputs("summarize_client", ancient)),
    output:
        schedule.result("summarize_client"),
    params:
        task=schedule.task("summarize_client"),
    threads: schedule.threads("summarize_client")
    priority: schedule.priority("summarize_client")
    resources:
        **schedule.resources("summarize_client"),
    log:
        schedule.log("summarize_client"),
    benchmark:
        schedule.benchmark("summarize_client")
    conda:
        "../../envs/cpu.yaml"
    script:
        "../scripts/summarize_client.py"


rule solve_head:
    """Add up the statistics, solve for the head and score it."""
    input:
        unpack(schedule.inputs("solve_head", ancient)),
    output:
        schedule.result("solve_head"),
    params:
        task=schedule.task("solve_head"),
    threads: schedule.threads("solve_head")
    priority: schedule.priority("solve_head")
    resources:
        **schedule.resources("solve_head"),
    log:
        schedule.log("solve_head"),
    benchmark:
        schedule.benchmark("solve_head")
    conda:
        "../../envs/cpu.yaml"
    script:
        "../scripts/solve_head.py"
