rule fetch_weights:
    """Local, because compute nodes are often offline."""
    localrule: True
    output:
        schedule.result("fetch_weights"),
    params:
        task=schedule.task("fetch_weights"),
    priority: schedule.priority("fetch_weights")
    log:
        schedule.log("fetch_weights"),
    benchmark:
        schedule.benchmark("fetch_weights")
    conda:
        "../../envs/gpu.yaml"
    script:
        "../scripts/fetch_weights.py"


rule check_torch_build:
    """Before anything is submitted: does torch have code for every GPU of the profile?"""
    localrule: True
    output:
        touch(f"{schedule.scratch}/torch-checked"),
    params:
        gpus=schedule.cluster and schedule.cluster.gpus_in_use(),
    retries: 0
    log:
        schedule.log("check_torch_build", "check"),
    benchmark:
        schedule.benchmark("check_torch_build", "check")
    conda:
        "../../envs/gpu.yaml"
    script:
        "../scripts/check_torch_build.py"


rule pretrain_model:
    """An entry under `pretrained`: central training on another dataset."""
    input:
        unpack(schedule.inputs("pretrain_model", ancient)),
    output:
        schedule.result("pretrain_model"),
    params:
        task=schedule.task("pretrain_model"),
    threads: schedule.threads("pretrain_model")
    priority: schedule.priority("pretrain_model")
    resources:
        **schedule.resources("pretrain_model"),
    log:
        schedule.log("pretrain_model"),
    benchmark:
        schedule.benchmark("pretrain_model")
    conda:
        "../../envs/gpu.yaml"
    script:
        "../scripts/pretrain_model.py"


rule train_client:
    """One client, seed and α."""
    input:
        unpack(schedule.inputs("train_client", ancient)),
    output:
        schedule.result("train_client"),
    params:
        task=schedule.task("train_client"),
    threads: schedule.threads("train_client")
    priority: schedule.priority("train_client")
    resources:
        **schedule.resources("train_client"),
    log:
        schedule.log("train_client"),
    benchmark:
        schedule.benchmark("train_client")
    conda:
        "../../envs/gpu.yaml"
    script:
        "../scripts/train_client.py"


rule train_clients:
    """With `clients_per_job` above 1: several clients at once on one GPU."""
    input:
        unpack(schedule.inputs("train_clients", ancient)),
    output:
        f"{schedule.scratch}/packs/{{name}}.done",
    params:
        task=schedule.task("train_clients"),
    threads: schedule.threads("train_clients")
    priority: schedule.priority("train_clients")
    resources:
        **schedule.resources("train_clients"),
    log:
        schedule.log("train_clients"),
    benchmark:
        schedule.benchmark("train_clients")
    conda:
        "../../envs/gpu.yaml"
    script:
        "../scripts/train_clients.py"
