# yaml-language-server: $schema=schema.json
# What differential privacy costs a head, on all of CIFAR-10. docs/results.md has the results.

results_dir: results/privacy
run: [privacy]

studies:
  privacy:
    set:
      dataset: cifar10
      alpha: 1
      precision: bf16    # use fp32 on a CPU without bf16 instructions
    vary:
      backbone:
        ResNet-18: {weights: timm/resnet18.a1_in1k}
        DINOv2-small: {weights: facebook/dinov2-small, image_size: 112}    # needs the `hub` extra
      clients: [1, 5, 20]
      gaussian_head.epsilon: [0.25, 1, 8, null]
      seed: [90, 91, 92]
    methods: [gaussian_head]
