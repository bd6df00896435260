# One federation at the pre-training report's own data size, for a fifth of its epochs.
# On a CPU without bf16, add: --config 'override={precision: fp32}'

results_dir: results/cifar10_cell
run: [cell]

studies:
  cell:
    recipe: {norm: group, normalize: half, batch_size: 16, lr: 0.0025, nn.lr: 5e-5}    # the pre-training report's
    set: {dataset: cifar10, clients: 20, alpha: 0.1, seed: 90, epochs: 100, checkpoint_every: 20, precision: bf16}
    methods: [average, weighted_average, nn]
