# Merging weights on all of Fashion-MNIST, with the training recipe of FedFisher's code.
# docs/results.md has the results and how long they took.

results_dir: results/merging_fashion
clients_per_job: 5
run: [merging_fashion]

studies:
  merging_fashion:
    set:
      dataset: fashion_mnist
      image_size: 28
      model: lenet
      same_init: true
      clients: 5
      alpha: 0.1
      epochs: 30
      checkpoint_every: 30
      batch_size: 64
      lr: 0.01
      momentum: 0.9
      schedule: constant
      fedfisher.holdout_images: 100    # as in its paper, the server gets labelled images
    vary:
      seed: [90, 91, 92]
      fedfisher.curvature: [kfac, diagonal]
    methods: [fedavg_oneshot, average, fisher_merge, regmean, fedfisher]
