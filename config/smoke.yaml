# Every figure and table from real but tiny runs, to test the workflow. Its numbers mean nothing.
# The figures mark the cells that it leaves out.

results_dir: results/smoke
if_hub_unreachable: skip

imagenet_weights:
  resnet18: timm/resnet18.a1_in1k
  resnet50: timm/resnet50.a1_in1k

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

override:
  dataset: digits
  train_size: 100
  test_size: 50
  clients: 2
  epochs: 3
  checkpoint_every: 1
  rescale: 1
  nn: {epochs: 20, lr: 0.01}
  fens.rounds: 20
  fedadam: {rounds: 2, local_epochs: 1}
  fedavg: {rounds: 2, local_epochs: 1}
