# Every distillation method on Fashion-MNIST, with narrow models, for two cores.
# docs/fusefl.md has the results and how long they took.

results_dir: results/laptop_distill
clients_per_job: 5
run: [fusefl_datasets, fusefl_costs]

studies:
  fusefl_datasets:
    vary: {fusefl.stages: [4]}
  fusefl_costs:
    methods: [
      isolated, average, weighted_average, fedavg_oneshot, feddf, dafl, adi, dense, coboosting,
      fusefl,
    ]

override:
  dataset: fashion_mnist
  alpha: 0.5
  train_size: 4000
  test_size: 1000
  image_size: 24
  model: resnet10
  width: 16
  epochs: 8
  batch_size: 32

  # Each student takes 840 steps of 32 images. Each data-free method has 420 steps to make them.
  # Rates and temperatures are the full-size ones.
  feddf: {epochs: 14, batch_size: 32, steps: 60, dataset: cifar10, images: 4000}
  dafl: {epochs: 14, batch_size: 32, steps: 60, student_steps: 2, generator_width: 32}
  adi: {epochs: 14, batch_size: 32, steps: 60, image_steps: 30}
  dense: &generated {epochs: 14, batch_size: 32, passes: 8, generator_steps: 30, generator_width: 32}
  coboosting: *generated
