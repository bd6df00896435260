# One small federation on real CIFAR-10: the quickest check that training works.

results_dir: results/cifar10_check
run: [check]

studies:
  check:
    recipe: {norm: group, normalize: half, batch_size: 16, lr: 0.0025, nn.lr: 5e-5}    # the pre-training report's
    set: {dataset: cifar10, train_size: 10000, test_size: 2000, clients: 5, alpha: 0.1, seed: 90, epochs: 6}
    methods: [average, size_weighted, weighted_average, nn]
