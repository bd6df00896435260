rule download_dataset:
    """Local, because compute nodes are often offline."""
    localrule: True
    output:
        schedule.result("download_dataset"),
    params:
        task=schedule.task("download_dataset"),
    priority: schedule.priority("download_dataset")
    log:
        schedule.log("download_dataset"),
    benchmark:
        schedule.benchmark("download_dataset")
    conda:
        "../../envs/cpu.yaml"
    script:
        "../scripts/download_dataset.py"


rule prepare_dataset:
    """Decode once, into uint8 arrays that every job memory-maps."""
    input:
        unpack(schedule.inputs("prepare_dataset", ancient)),
    output:
        schedule.result("prepare_dataset"),
    params:
        task=schedule.task("prepare_dataset"),
    priority: schedule.priority("prepare_dataset")
    resources:
        **schedule.resources("prepare_dataset"),
    log:
        schedule.log("prepare_dataset"),
    benchmark:
        schedule.benchmark("prepare_dataset")
    conda:
        "../../envs/cpu.yaml"
    script:
        "../scripts/prepare_dataset.py"


rule partition_dataset:
    """Deal the samples to clients, and set their hold-outs aside."""
    input:
        unpack(schedule.inputs("partition_dataset", ancient)),
    output:
        schedule.result("partition_dataset"),
    params:
        task=schedule.task("partition_dataset"),
    priority: schedule.priority("partition_dataset")
    resources:
        **schedule.resources("partition_dataset"),
    log:
        schedule.log("partition_dataset"),
    benchmark:
        schedule.benchmark("partition_dataset")
    conda:
        "../../envs/cpu.yaml"
    script:
        "../scripts/partition_dataset.py"
