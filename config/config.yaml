# yaml-language-server: $schema=schema.json
# The pre-training report (Limozin, 2025) and FuseFL (Tang et al., 2024) at full size.
# docs/settings.md lists every key.
# A file given with --configfile is merged over this one. A study's `recipe` holds for it alone.

results_dir: results
device: auto
save_every_seconds: 300

run: [
  heterogeneity, model_size, resnet8, regularization, affinity, checkpoints, baselines,
  fusefl_datasets, fusefl_depths, fusefl_probes, fusefl_ablation, fusefl_spurious, fusefl_costs,
]

# datasets:
#   cifar10: {path: data/cifar10}    # a copy on disk, in place of the download

imagenet_weights:
  resnet18: torchvision/IMAGENET1K_V1
  resnet50: torchvision/IMAGENET1K_V1

studies:
  heterogeneity:    # Figure 1
    recipe: &report
      dataset: cifar10
      clients: 20
      partition: dirichlet
      holdout: 0.1
      model: resnet18
      norm: group
      weights: random
      same_init: false
      normalize: half
      epochs: 500
      batch_size: 16
      lr: 0.0025
      schedule: cosine
      checkpoint_every: 20
      nn: {hidden: 80, epochs: 300, batch_size: 16, lr: 5e-5}
      fedadam: {rounds: 100, local_epochs: 2, lr: 0.01, server_lr: 0.01}
      fedavg: {rounds: 100, local_epochs: 2, lr: 0.01}
    vary:
      weights: [random, imagenet]
      alpha: [0.05, 1]
      seed: [90, 91, 92]
    methods: [nn, fedadam]

  model_size:    # Table I, Figures 2 and 3
    recipe: *report
    vary:
      model: [resnet18, resnet50]
      weights: [random, imagenet]
      alpha: [0.05, 0.1, 1]
      seed: [90, 91, 92]
    methods: [nn]

  resnet8:    # Table I's first column, which the report quotes from FENS
    recipe: *report
    set: {model: resnet8, norm: batch}
    vary:
      alpha: [0.05, 0.1]
      seed: [90, 91, 92]
    methods: [nn]

  regularization:    # Figure 4, Table V
    recipe: *report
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
    recipe: *report
    set: {weights: imagenet, alpha: 0.1}
    vary:
      affinity: [0, 0.01, 0.1, 1]
      seed: [90, 91, 92]
    methods: [nn]

  checkpoints:    # Figures 5 and 6, Tables III and IV
    recipe: *report
    vary:
      checkpoint: [final, best_local]
      weights: [random, imagenet]
      alpha: [0.05, 0.1, 1]
      seed: [90, 91, 92]
    methods: [weighted_average, nn]

  baselines:    # not in the report: every method side by side, on clients trained above
    recipe: *report
    set: {weights: imagenet, alpha: 0.1}
    vary:
      seed: [90, 91, 92]
    methods: [average, size_weighted, weighted_average, nn, fens, fedavg, central]

  fusefl_datasets:    # FuseFL's Table 2
    recipe: &published    # under `set`, which has the clients' training
      <<: *report
      dafl: {lr: 0.1}
      adi: {lr: 0.1}
    set: &fusefl
      clients: 5
      holdout: 0
      stem: cifar
      norm: batch
      same_init: true
      normalize: none
      epochs: 200
      batch_size: 128
      lr: 0.01
      momentum: 0.9
      schedule: constant
    vary:
      dataset: [mnist, fashion_mnist, cifar10, svhn, cifar100, tiny_imagenet]
      fusefl.stages: [2, 4, 8]
      alpha: [0.1, 0.3, 0.5]
      seed: [90, 91, 92]
    special_cases:
      - {where: {dataset: mnist}, set: {lr: 0.001}, optional: true}
      - {where: {dataset: [fashion_mnist, svhn], alpha: 0.1}, set: {lr: 0.001}, optional: true}
    methods: [fedavg_oneshot, feddf, dafl, adi, dense, coboosting, average, fusefl]

  fusefl_depths:    # FuseFL's Table 3
    recipe: *published
    set: *fusefl
    vary:
      model: [resnet18, mixed]
      fusefl.adapter: [conv1x1, average]
      alpha: [0.1, 0.3, 0.5]
      seed: [90, 91, 92]
    methods: [average, fusefl]

  fusefl_probes:    # FuseFL's Figure 2
    recipe: *published
    set: {<<: *fusefl, alpha: 0.1}
    vary:
      probe.of: [isolated, fused]
      fusefl.stages: [1, 8]    # 1 is a control: as many channels, and no fusion
      seed: [90, 91, 92]
    methods: [probe]

  fusefl_ablation:    # not in the paper: does fusion add to calibration?
    recipe: *published
    set: *fusefl
    vary:
      fusefl.stages: [1, 2, 4, 8]
      fusefl.calibrate: [false, true]
      alpha: [0.1, 0.3, 0.5]
      seed: [90, 91, 92]
    methods: [fusefl]

  fusefl_spurious:    # FuseFL's causal argument
    recipe: *published
    set: {<<: *fusefl, alpha: 0.5}
    vary:
      spurious_clients: [0, 1, 2, 4]
      fusefl.stages: [1, 4]
      seed: [90, 91, 92]
    methods: [isolated, average, fusefl]

  fusefl_costs:    # both papers' methods, on the same splits and the same recipe
    recipe: *published
    set: {<<: *fusefl, alpha: 0.1}
    vary:
      seed: [90, 91, 92]
    special_cases:
      - {where: {method: [nn, fens]}, set: {holdout: 0.1}, optional: true}
    methods: [
      isolated, average, size_weighted, weighted_average, nn, fens, fedavg_oneshot, feddf, dafl,
      adi, dense, coboosting, fusefl, fedavg, fedadam, central,
    ]
