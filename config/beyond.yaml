# yaml-language-server: $schema=schema.json
# Past the papers, at full size: closed-form heads, and the pre-training report's future work.
# docs/pretraining.md describes the studies, and docs/results.md has the results of the heads.

run: [
  heads, head_features, head_resolution, head_backbones, soups, own_pretraining,
  learned_checkpoints, oneshot_regularizers, families,
]

pretrained:
  own_groupnorm: &own
    dataset: tiny_imagenet
    image_size: 32
    augment: crop_flip
    norm: group
    epochs: 100
    batch_size: 128
    lr: 0.05
    momentum: 0.9
    weight_decay: 5e-4
  own_batchnorm: {<<: *own, norm: batch}    # its norms are reset, as ImageNet's are

studies:
  heads:    # does the split matter?
    set: {weights: timm/resnet18.a1_in1k}
    vary:
      features:
        default: {}
        best: &best
          gaussian_head: &all
            {depths: 3, quadrants: true, flips: true, random_features: 4096, standardize: true, tune_shrinkage: true}
          ridge_head: *all
      alpha: [0.05, 1]
    methods: [gaussian_head, ridge_head]

  head_features:    # each step adds to the one before; `holdout_score` ranks them
    set: {weights: timm/resnet18.a1_in1k, alpha: 0.05}
    vary:
      features:
        1 last group: {gaussian_head: &last {tune_shrinkage: true}, ridge_head: *last}
        2 three depths: {gaussian_head: &depths {<<: *last, depths: 3, standardize: true}, ridge_head: *depths}
        3 quadrants: {gaussian_head: &quadrants {<<: *depths, quadrants: true}, ridge_head: *quadrants}
        4 flips: {gaussian_head: &flips {<<: *quadrants, flips: true}, ridge_head: *flips}
        5 random features: *best
    methods: [gaussian_head, ridge_head]

  head_resolution:
    set: {weights: timm/resnet18.a1_in1k, alpha: 0.05, gaussian_head.tune_shrinkage: true}
    vary:
      image_size: [32, 64, 128, 192]
    methods: [gaussian_head]

  head_backbones:
    set: {alpha: 0.05, gaussian_head.tune_shrinkage: true}
    vary:
      backbone:
        ResNet-18: {weights: timm/resnet18.a1_in1k}
        ResNet-50: {weights: timm/resnet50.a1_in1k, model: resnet50}
        DINOv2-small: {weights: facebook/dinov2-small}
    methods: [gaussian_head]

  soups:    # the diversity term, with affinity
    recipe: &report    # the pre-training report's
      {clients: 20, norm: group, normalize: half, epochs: 500, batch_size: 16, lr: 0.0025, nn.lr: 5e-5}
    set: {weights: imagenet}
    vary:
      soup:
        base: {}
        affinity: {soup_members: 4, soup_diversity: 0}
        affinity and diversity: {soup_members: 4}
      alpha: &alphas [0.05, 0.1, 1]
      seed: &seeds [90, 91, 92]
    methods: &ensembles [weighted_average, nn]

  own_pretraining:
    recipe: *report
    vary:
      weights: [random, imagenet, own_batchnorm, own_groupnorm]
      alpha: *alphas
      seed: *seeds
    methods: *ensembles

  learned_checkpoints:
    recipe: *report
    set: {weights: imagenet}
    vary:
      checkpoint: [final, best_local, learned]
      alpha: *alphas
      seed: *seeds
    methods: *ensembles

  oneshot_regularizers:
    recipe: *report
    set: {weights: imagenet}
    vary:
      regularizer:
        base: {}
        frozen_batch: {norm: frozen_batch}
        rescale: {rescale: 0.25}
        present_softmax: {softmax: present}
        balanced_softmax: {softmax: balanced}
      alpha: *alphas
      seed: *seeds
    methods: *ensembles

  families:    # the same splits for all; FuseFL's recipe for those that train
    recipe: {nn.lr: 5e-5}
    set: {
      clients: 5, holdout: 0.1, stem: cifar, norm: batch, same_init: true, normalize: none,
      epochs: 200, batch_size: 128, lr: 0.01, momentum: 0.9, schedule: constant,
    }
    vary:
      alpha: *alphas
      seed: *seeds
    special_cases:
      - where: {method: gaussian_head}
        set: {weights: timm/resnet18.a1_in1k, stem: imagenet, width: 64}
    methods: [weighted_average, nn, fedavg_oneshot, dense, fusefl, fedavg, gaussian_head, central]
