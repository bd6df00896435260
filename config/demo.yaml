# Random against pre-trained weights on the embedded digits. A few minutes on two cores.

results_dir: results/demo
if_hub_unreachable: skip
run: [demo]

imagenet_weights:
  resnet18: timm/resnet18.a1_in1k

studies:
  demo:
    set:
      dataset: digits
      clients: 5
      epochs: 6
      checkpoint_every: 2
      seed: 90
      rescale: 1    # these weights are too large to learn behind a new GroupNorm; see docs/methods.md
    vary:
      weights: [random, imagenet]
      alpha: [0.1, 1]
    methods: [average, weighted_average, nn]
