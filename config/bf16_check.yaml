# Does bf16 cost accuracy? docs/results.md has the result. Narrow, since a CPU without bf16 emulates it.

results_dir: results/bf16_check
clients_per_job: 5
run: [precision]

studies:
  precision:
    recipe: {norm: group, normalize: half, batch_size: 16, lr: 0.0025, nn.lr: 5e-5}    # the pre-training report's
    set: {dataset: cifar10, train_size: 2000, test_size: 1000, clients: 5, width: 16, epochs: 8, lr: 0.01, nn.epochs: 1000}
    vary:
      precision: [fp32, bf16]
      seed: [90, 91, 92]
    methods: [weighted_average, nn]
