# FuseFL, its ablation and its probes on real data, with every seed, for two cores.
# docs/fusefl.md has the results and how long they took.

results_dir: results/laptop_fusefl
clients_per_job: 5    # one start of Python and torch then serves a whole federation
run: [fusefl_datasets, fusefl_ablation, fusefl_probes, fusefl_spurious, fusefl_costs]

studies:
  fusefl_datasets:
    vary: {dataset: &both [fashion_mnist, cifar10], fusefl.stages: [2, 4], alpha: [0.1]}
    methods: [fedavg_oneshot, average, fusefl]
  fusefl_ablation:
    vary: {dataset: *both, fusefl.stages: [1, 2, 4], alpha: [0.1]}
  fusefl_probes:
    vary: {dataset: *both, fusefl.stages: [1, 4]}
  fusefl_spurious:
    vary: {spurious_clients: [0, 2]}
  fusefl_costs:
    methods: [isolated, average, size_weighted, weighted_average, fedavg_oneshot, fusefl]

override:
  train_size: 4000
  test_size: 1000
  image_size: 24
  width: 16    # and so 8 for FuseFL's clients
  epochs: 8
  batch_size: 32
  lr: 0.01    # the paper's 0.001 for Fashion-MNIST needs its 200 epochs
  probe: {images: 1500, epochs: 4, linear_epochs: 4, batch_size: 32}
