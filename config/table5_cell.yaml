# One cell of the pre-training report's Table V, on all of CIFAR-10, for 20 of its 500 epochs.
# docs/results.md has the result and how long it took.

results_dir: results/table5_cell
run: [regularization]

imagenet_weights:
  resnet18: timm/resnet18.tv_in1k

studies:
  regularization:
    methods: [average, weighted_average, nn]

override: {regularizer: [base], alpha: 0.05, seed: 90, epochs: 20, checkpoint_every: 20}
