# The whole pre-training report on real CIFAR-10, with every seed and α, for two cores.
# docs/pretraining.md has its results and how long it took.

results_dir: results/laptop
clients_per_job: 5    # one start of Python and torch then serves a whole federation
run: [heterogeneity, model_size, resnet8, regularization, affinity, checkpoints, baselines]

imagenet_weights:
  resnet18: timm/resnet18.tv_in1k
  resnet50: timm/resnet50.tv_in1k

defaults:
  checkpoint_every: 2

studies:
  model_size:
    special_cases: &scored_once    # no figure shows these clients' checkpoints, and scoring is slow
      - {where: {model: resnet50}, set: &last {checkpoint_every: 8}}
      - {where: {layer_lr_decay: 0.9}, set: *last}
      - {where: {layer_weight_decay: 0.9}, set: *last}
      - {where: {freeze: 0.25}, set: *last}
      - {where: {affinity: [0.01, 0.1, 1]}, set: *last}
  regularization: {special_cases: *scored_once}
  affinity: {special_cases: *scored_once}
  resnet8:
    set: {width: 8}    # at full width it would cost more than all the rest

override:
  train_size: 2000
  test_size: 1000
  clients: 5
  epochs: 8
  nn.epochs: 1000    # an epoch has 13 steps here, and 313 at full size
  fedadam.rounds: 8
  fedavg.rounds: 8
