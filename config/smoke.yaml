# Every figure and table from real but tiny runs, to test the workflow. Its numbers mean nothing.
# The tables mark the cells that it leaves out.

results_dir: results/smoke
if_hub_unreachable: skip
clients_per_job: 2

imagenet_weights:
  resnet18: timm/resnet18.tv_in1k
  resnet50: timm/resnet50.tv_in1k

studies:
  heterogeneity:
    vary: {seed: [90]}
  model_size:
    vary: {alpha: [0.05], seed: [90]}
  resnet8:
    set: {width: 4}
    vary: {alpha: [0.05], seed: [90]}
  regularization:
    vary: {alpha: [0.05], seed: [90]}
  affinity:
    vary: {affinity: [0, 1], seed: [90, 91]}    # two seeds, so that a claim gets an interval
  checkpoints:
    vary: {alpha: [0.05, 1], seed: [90]}
    methods: [weighted_average]
  baselines:
    vary: {seed: [90]}
  fusefl_datasets:
    set: &narrow {width: 8, batch_size: 16}
    vary: {fusefl.stages: [2], alpha: [0.1], seed: [90]}
    methods: [fedavg_oneshot, dense, average, fusefl]
  fusefl_depths:
    set: {<<: *narrow, fusefl.stages: 2}
    vary: {model: [mixed], fusefl.adapter: [average], alpha: [0.1], seed: [90]}
    methods: [fusefl]
  fusefl_probes:
    set: *narrow
    vary: {fusefl.stages: [2], seed: [90]}
  fusefl_ablation:
    set: *narrow
    vary: {fusefl.stages: [2], alpha: [0.1], seed: [90]}
  fusefl_spurious:
    set: {<<: *narrow, alpha: 0.1}
    vary: {spurious_clients: [0, 1], seed: [90]}
    methods: [isolated, average]
  fusefl_costs:
    set: {<<: *narrow, fusefl.stages: 2}
    vary: {seed: [90]}
    methods: [average, fedavg_oneshot, dense, fusefl]

override:
  dataset: digits
  train_size: 100
  test_size: 50
  clients: 2
  epochs: 3
  checkpoint_every: 1
  nn: {epochs: 20, lr: 0.01}
  fens.rounds: 20
  fedadam: {rounds: 2, local_epochs: 1}
  fedavg: {rounds: 2, local_epochs: 1}
  dense: {epochs: 2, generator_steps: 2, batch_size: 8, generator_width: 8}
  probe: {epochs: 1, linear_epochs: 1}
