# GH-LDA of Turazza, Picone and Mamei (2026): a Gaussian head on torchvision's ResNet-18, on all of CIFAR-10.
# docs/results.md has the result beside theirs.

results_dir: results/gh_ofl
run: [gh_ofl]

studies:
  gh_ofl:
    set: {dataset: cifar10, weights: timm/resnet18.tv_in1k, image_size: 224, clients: 10, alpha: 0.1}
    methods: [gaussian_head]
