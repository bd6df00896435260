# The CIFAR-10 row at α = 0.1 of FedFiOT's Table 1 (Nguyen et al., 2026), after 30 epochs.
# docs/results.md has the results, how long they took, and what differs from the paper.

results_dir: results/merging_cifar10
plugins: [examples/fedfisher_cnn.py]
clients_per_job: 6
run: [merging_cifar10]

studies:
  merging_cifar10:
    set:
      dataset: cifar10
      normalize: imagenet    # within 0.05 of CIFAR-10's own mean and deviation
      model: fedfisher_cnn
      same_init: true
      clients: 6
      partition: preferences
      alpha: 0.1
      holdout: 0.01    # about 500 images in all
      epochs: 30
      checkpoint_every: 30
      batch_size: 64
      lr: 0.02
      schedule: cosine_to_zero
      momentum: 0.9
      weight_decay: 0.002
      fisher_merge.backward_passes: 1
      regmean.convolutions: false
      fedfisher: {backward_passes: 1, rank: 243, holdout_images: 500}    # the authors' rank
    vary:
      seed: [90, 91, 92]
      regmean.off_diagonal: [0.1, 0.9]
      fedfisher.steps: [0, 2000]    # 0 is the paper's FedAvg, which weighs clients by their size
    methods: [fedavg_oneshot, fisher_merge, regmean, fedfisher]
