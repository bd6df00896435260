# yaml-language-server: $schema=schema.json
# The pre-training report (Limozin, 2025) at full size. docs/settings.md lists every key.
# A file given with --configfile is merged over this one.

results_dir: results
device: auto
clients_per_job: 1
save_every_seconds: 300

run: [heterogeneity, model_size, resnet8, regularization, affinity, checkpoints, baselines]

# datasets:
#   cifar10: {path: data/cifar10}    # a copy on disk, in place of the download

imagenet_weights:
  resnet18: torchvision/IMAGENET1K_V1
  resnet50: torchvision/IMAGENET1K_V1

defaults:
  dataset: cifar10
  clients: 20
  holdout: 0.1
  model: resnet18
  norm: group
  weights: random
  epochs: 500
  batch_size: 16
  lr: 0.0025
  schedule: cosine
  checkpoint_every: 20
  nn: {hidden: 80, epochs: 300, batch_size: 16, lr: 5e-5}
  fedadam: {rounds: 100, local_epochs: 2, lr: 0.01, server_lr: 0.01}

studies:
  heterogeneity:    # Figure 1
    vary:
      weights: [random, imagenet]
      alpha: [0.05, 1]
      seed: [90, 91, 92]
    methods: [nn, fedadam]

  model_size:    # Table I, Figures 2 and 3
    vary:
      model: [resnet18, resnet50]
      weights: [random, imagenet]
      alpha: [0.05, 0.1, 1]
      seed: [90, 91, 92]
    methods: [nn]

  resnet8:    # Table I's first column, which the report quotes from FENS
    set: {model: resnet8, norm: batch}
    vary:
      alpha: [0.05, 0.1]
      seed: [90, 91, 92]
    methods: [nn]

  regularization:    # Figure 4, Table V
    set: {weights: imagenet}
    vary:
      regularizer:
        base: {}
        layer_lr_decay: {layer_lr_decay: 0.9}
        layer_weight_decay: {weight_decay: 0.01, layer_weight_decay: 0.9}
        freeze: {freeze: 0.25}
      alpha: [0.05, 0.1, 1]
      seed: [90, 91, 92]
    methods: [nn]

  affinity:    # Table II
    set: {weights: imagenet, alpha: 0.1}
    vary:
      affinity: [0, 0.01, 0.1, 1]
      seed: [90, 91, 92]
    methods: [nn]

  checkpoints:    # Figures 5 and 6, Tables III and IV
    vary:
      checkpoint: [final, best_local]
      weights: [random, imagenet]
      alpha: [0.05, 0.1, 1]
      seed: [90, 91, 92]
    methods: [weighted_average, nn]

  baselines:    # not in the report: every method side by side, on clients trained above
    set: {weights: imagenet, alpha: 0.1}
    vary:
      seed: [90, 91, 92]
    methods: [average, size_weighted, weighted_average, nn, fens, fedavg, central]
