# One cell of the pre-training report's Table V, on all of CIFAR-10, for 60 of its 500 epochs.
# It takes about an hour on two cores. On a CPU without bf16, add: --config 'override={precision: fp32}'

results_dir: results/table5_cell
run: [regularization]

imagenet_weights:
  resnet18: timm/resnet18.tv_in1k

studies:
  regularization:
    methods: [average, weighted_average, nn]

override: {regularizer: base, alpha: 0.05, seed: 90, epochs: 60, precision: bf16}
