# The one-shot half of the pre-training report's Figure 1, on all of CIFAR-10, for 60 of its 500 epochs
# and one of its three seeds. docs/results.md has the result, and how to run one cell.

results_dir: results/figure1
run: [heterogeneity]

imagenet_weights:
  resnet18: timm/resnet18.tv_in1k

studies:
  heterogeneity:
    methods: [nn]

override: {seed: 90, epochs: 60}
