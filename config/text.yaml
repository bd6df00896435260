# yaml-language-server: $schema=schema.json
# One-shot learning on text: each family of methods on BANKING77. docs/results.md has the results.
# It needs the `hub` extra, and downloads 1 MB of data and a model of 90 MB.
# BANKING77 is by Casanueva, Temčinas, Gerz, Henderson and Vulić (PolyAI, 2020), under CC BY 4.0.

results_dir: results/text
run: [text]

studies:
  text:
    set:
      dataset: banking77
      weights: sentence-transformers/all-MiniLM-L6-v2
      clients: 10
      alpha: 0.1
      epochs: 3
      fedavg: {rounds: 3, local_epochs: 1}    # as much training as the others get
    methods: [
      gaussian_head, head_first, weighted_average, average,
      fedavg_oneshot, task_arithmetic, ties, dare, fedavg, central,
    ]

targets:
  text_cost:
    study: text
    kind: scatter
    x: upload_bytes
    y: accuracy
    hue: method
    caption: Accuracy on BANKING77 against the bytes that all clients upload.
