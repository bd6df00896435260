# Every distillation method on Fashion-MNIST, with the small network of DENSE's code, for two cores.
# docs/distillation.md has the results and how long they took.

results_dir: results/laptop_distill
clients_per_job: 5
run: [fusefl_datasets, fusefl_costs]

studies:
  fusefl_datasets:    # FuseFL itself cuts ResNets only; see laptop_fusefl.yaml
    vary: {fusefl.stages: null}
    methods: [fedavg_oneshot, feddf, dafl, adi, dense, coboosting, average]
  fusefl_costs:
    methods: [isolated, average, weighted_average, fedavg_oneshot, feddf, dafl, adi, dense, coboosting]

override:
  dataset: fashion_mnist
  alpha: 0.5
  train_size: 10000
  test_size: 2000
  image_size: 28
  model: cnn
  epochs: 8
  batch_size: 32

  # Each student takes 840 steps of 32 images. Each data-free method has 420 steps to make them.
  # Temperatures are the full-size ones. So are the rates, except for three that the docs explain.
  feddf: {epochs: 14, batch_size: 32, steps: 60, dataset: cifar10, images: 4000}
  dafl: {epochs: 14, batch_size: 32, steps: 60, student_steps: 2, generator_width: 32, lr: 0.01}
  adi: {epochs: 14, batch_size: 32, steps: 60, image_steps: 30, lr: 0.01}
  coboosting: &generated {epochs: 14, batch_size: 32, passes: 8, generator_steps: 30, generator_width: 32}
  dense: {<<: *generated, generator_lr: 0.01}
