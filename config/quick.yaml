# The pre-training report's central finding on a tenth of CIFAR-10: random against pre-trained weights.
# docs/results.md has the result and how long it took.

results_dir: results/quick
clients_per_job: 5    # one start of Python and torch then serves a whole federation
run: [quick]

imagenet_weights:
  resnet18: timm/resnet18.tv_in1k

studies:
  quick:
    recipe: {norm: group, normalize: half, batch_size: 16, lr: 0.0025, nn.lr: 5e-5}    # the report's
    set:
      dataset: cifar10
      train_size: 5000
      test_size: 1000
      clients: 5
      alpha: 0.1
      epochs: 10
      nn.epochs: 600    # an epoch has 32 steps here, and 313 at full size
    vary:
      weights: [random, imagenet]
      seed: [90, 91, 92]
    methods: [average, weighted_average, nn]
