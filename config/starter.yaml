# oneshot-fl run --configfile config.yaml --cores 2                   here
# oneshot-fl run --configfile config.yaml --profile profiles/slurm    on a cluster
# oneshot-fl plan --configfile config.yaml                            what would run, and why
#
# Edit this and run again: only what changed is computed. The last line printed names the report.

results_dir: results
run: [mine]    # the studies to build

# Your own images: class folders, a CSV file with `path` and `label` columns, or an .npz file.
# Name them here, then set `dataset: birds` below.
# datasets:
#   birds: {path: data/birds}

# Your own methods, models and partitions.
# plugins: [my_method.py]

imagenet_weights:    # what `weights: imagenet` means
  resnet18: timm/resnet18.tv_in1k

studies:
  mine:
    set:
      dataset: digits         # embedded. Also mnist, fashion_mnist, cifar10, cifar100, svhn, tiny_imagenet
      clients: 5              # remove this and `alpha` to keep the clients of a `client` column
      # partition: iid        # or shards, quantity, natural; the default is dirichlet
      # model: cnn            # the default is resnet18, or mlp for a table
      # weights: imagenet     # the default is random
      epochs: 6
    vary:                     # every combination runs
      alpha: [0.1, 1]         # the lower, the more the clients' classes differ
      seed: [90]              # add seeds for error bars
    methods: [average, weighted_average, nn]    # try gaussian_head, which fetches a pre-trained ResNet
