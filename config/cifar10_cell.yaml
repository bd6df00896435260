# One federation at the pre-training report's own data size, for a fifth of its epochs.
# docs/speed.md has its result and how long it took on two cores.

results_dir: results/cifar10_cell
run: [cell]

studies:
  cell:
    set: {dataset: cifar10, clients: 20, alpha: 0.1, seed: 90, epochs: 100, checkpoint_every: 50, precision: bf16}
    methods: [average, weighted_average, nn]
