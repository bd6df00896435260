# beyond.yaml on real images, for two cores: --configfile config/beyond.yaml config/laptop_beyond.yaml
# `heads`, `head_features` and `head_backbones` keep all their images. docs/beyond.md has the results.

results_dir: results/laptop_beyond
clients_per_job: 5    # one start of Python and torch then serves a whole federation

imagenet_weights:
  resnet18: timm/resnet18.tv_in1k

pretrained:
  own_groupnorm: &own {dataset: cifar10, train_size: 20000, test_size: 1000, width: 32, epochs: 6}
  own_batchnorm: *own

studies:
  head_resolution:
    set: {train_size: 3000, test_size: 1000}

  head_backbones:
    set: {image_size: 154}    # half the cost of its own 224 px
    vary:
      backbone: {ResNet-18: null, ResNet-50: null}

  # Behind new GroupNorms, so few steps leave little accuracy to lose or gain.
  # So these two keep ImageNet's norms, and share the clients of `frozen_batch` below.
  soups:
    set: &kept_norms
      <<: &small {train_size: 3000, test_size: 1000, clients: 5, epochs: 8, nn.epochs: 1000, checkpoint_every: 8}
      norm: frozen_batch
      checkpoint_every: 2
    vary: &skewed {alpha: [0.1]}
    special_cases:
      - {where: {soup_members: 4}, set: {checkpoint_every: 8}}

  learned_checkpoints:
    set: *kept_norms
    vary: *skewed

  oneshot_regularizers:
    set: *small
    vary:
      <<: *skewed
      regularizer:
        frozen_batch: {checkpoint_every: 2}

  own_pretraining:
    set: {<<: *small, dataset: fashion_mnist, train_size: 1000, width: 32}
    vary: {weights: [random, own_batchnorm, own_groupnorm], alpha: [0.1]}

  families:
    set:
      dataset: fashion_mnist
      train_size: 1500
      test_size: 1000
      image_size: 16
      width: 16
      epochs: 8
      batch_size: 32
      nn.epochs: 1000
      fusefl.stages: 2
      fedavg: {rounds: 8, local_epochs: 1}
      dense: {epochs: 50, generator_steps: 8, batch_size: 32, generator_width: 32}
    vary: {seed: [90, 91]}
    special_cases:
      - where: {method: gaussian_head}
        set: {weights: timm/resnet18.a1_in1k, stem: imagenet, width: 64, image_size: 128}
