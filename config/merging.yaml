# The leaderboard: every family of method on the same split and seeds, with two candidates each.
# docs/results.md has the table. The head fetches a ResNet-18 from the Hugging Face Hub.

results_dir: results/merging
clients_per_job: 5
run: [merging]

studies:
  merging:
    set:
      dataset: fashion_mnist
      train_size: 6000
      test_size: 2000
      image_size: 28
      clients: 5
      alpha: 0.1
      holdout: 0.2    # half of it scores the candidates
      model: cnn
      same_init: true
      normalize: none
      epochs: 4
      checkpoint_every: 4
      batch_size: 32
      momentum: 0.9
      schedule: constant
      nn.epochs: 100
      fedfisher: {steps: 200, score_every: 50, rank: 100, holdout_images: 100}
      dense: {epochs: 8, batch_size: 32, passes: 4, generator_steps: 15, generator_width: 32}
      fusefl.stages: 2
      fedavg: {rounds: 4, local_epochs: 1}
    vary:
      seed: [90, 91, 92]
    tune:
      lr: [0.01, 0.03]    # for the methods that have no setting below
      nn.lr: [0.0001, 0.001]
      regmean.off_diagonal: [0.9, 0.1]
      fedfisher.lr: [0.01, 0.001]
      dense.generator_lr: [0.01, 0.001]
      fusefl.calibration_lr: [0.001, 0.01]
      gaussian_head.shrinkage: [0.05, 0.5]
      fedavg.lr: [0.01, 0.03]
    special_cases:
      - where: {method: [nn, regmean, fedfisher, dense, fusefl, fedavg]}
        set: {lr: 0.01}
      - where: {method: fusefl}    # it cuts ResNets only
        set: {model: resnet10, stem: cifar, norm: batch, width: 16}
      - where: {method: gaussian_head}
        set: {model: resnet18, weights: timm/resnet18.a1_in1k, image_size: 64}
    methods:
      - weighted_average    # ensembles
      - nn
      - fedavg_oneshot    # merging
      - regmean
      - fedfisher
      - dense    # distillation
      - fedov    # changed losses
      - fafi
      - fusefl    # fusion
      - gaussian_head    # a head on a pre-trained model
      - fedavg    # references: several rounds, and pooled data
      - central
