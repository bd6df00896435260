# DINOv2 on a small part of CIFAR-10: LoRA against a linear probe. docs/results.md has the results.

results_dir: results/finetuning_cifar10
clients_per_job: 4
run: [finetuning]

studies:
  finetuning:
    set:
      dataset: cifar10
      train_size: 1000
      test_size: 500
      clients: 4
      alpha: 0.5
      model: from_weights
      weights: facebook/dinov2-small
      image_size: 56    # 4 × 4 patches, for a CPU. Its own size is 224
    vary:
      finetune: [classifier, lora]
    methods: [central, weighted_average, task_arithmetic]
