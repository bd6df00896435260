# Your cluster. docs/slurm.md shows the three ways that clusters name their GPUs.

account:               # empty: your default account
cpu_partition:         # for jobs without a GPU; empty: the default partition
gres:                  # what else every job must ask for, such as tmpspace:10G for local disk

select_by: partition   # what the GPU names below are: partition | gres | constraint
gpu_partition:         # with gres or constraint; empty: the default partition
gpus: {h100: 9.0, a100: 8.0, v100: 7.0}    # name: compute capability
heavy: [h100, a100]                        # clients, stages, students, probes, global models
light: [h100, a100, v100]                  # aggregators, and jobs that only run a model

max_hours: 24          # the longest job that you may submit; a longer one resumes in a retry
max_memory_gb: 120     # the most memory that one job may ask for
group_minutes: 30      # short jobs share a submission of up to this length; 0: each has its own
