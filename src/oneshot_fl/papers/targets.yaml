# The papers' figures and tables. `parts` are declarations, as under a config's `targets`.
# A table with published numbers names its `studies`, and its tables.py has the function for it.

pretraining_fig1:
  title: Figure 1
  caption: >-
    What skewed data costs, from random and from pre-trained weights. Arrows mark the gap
    between the lowest and the highest α.
  parts: [{study: heterogeneity, kind: line, x: alpha, hue: weights, col: method}]
pretraining_fig2:
  title: Figure 2
  caption: Ensembles of ResNet-18 and ResNet-50, from random weights.
  parts:
    - &size {study: model_size, kind: line, x: alpha, hue: model, col: weights, where: {method: nn, weights: random}}
pretraining_fig3:
  title: Figure 3
  caption: Ensembles of ResNet-18 and ResNet-50, from pre-trained weights.
  parts: [{<<: *size, where: {method: nn, weights: imagenet}}]
pretraining_fig4:
  title: Figure 4
  caption: What regularizing the clients does to the ensemble.
  parts:
    - {study: regularization, kind: line, x: alpha, y: [accuracy, change], hue: regularizer,
       baseline: {regularizer: base}, where: {method: nn}}
pretraining_fig5:
  title: Figure 5
  caption: >-
    First, the class-weighted ensemble at each checkpoint. Then, ensembles of the clients’ locally
    best and final models.
  parts:
    - &curve {study: checkpoints, kind: curve, y: ensemble_accuracy, hue: weights, col: alpha,
              where: {method: weighted_average, checkpoint: final}}
    - {study: checkpoints, kind: line, x: checkpoint, hue: weights, row: method, col: alpha}
pretraining_fig6:
  title: Figure 6
  caption: Training loss and hold-out accuracy, averaged over the clients.
  parts: [{<<: *curve, y: [client_loss, client_accuracy]}]
pretraining_table1:
  title: Table I
  caption: Test accuracy (%) of the ensemble by model, from random weights.
  note: The report quotes its ResNet-8 numbers from FENS (Allouah et al., 2024).
  studies: [model_size, resnet8]
pretraining_table2:
  title: Table II
  caption: Test accuracy (%) of the ensemble by strength of the affinity term.
  studies: [affinity]
pretraining_table3:
  title: Table III
  caption: Epochs until the class-weighted ensemble has 95% of its best test accuracy.
  note: Epochs are found per seed, and only at checkpoints.
  studies: [checkpoints]
pretraining_table4:
  title: Table IV
  caption: Epochs until the clients’ mean hold-out accuracy has 95% of its best.
  note: Epochs are found per seed.
  studies: [checkpoints]
pretraining_table5:
  title: Table V
  caption: Test accuracy (%) of the ensemble by regularizer and seed.
  note: Skew is the mean share of a class that its largest holder has.
  studies: [regularization]

fusefl_fig2:
  title: FuseFL Figure 2
  caption: >-
    What the features hold at each depth, for client 0 alone and for the fused model, as trained
    probes estimate it. With K = 1, as many channels stand side by side but nothing is fused.
    Unit 0 is the stem and 8 the last block.
  parts:
    - {study: fusefl_probes, kind: curve, y: [input_information, label_information, separability],
       hue: [probe.of, fusefl.stages], col: [dataset, alpha], where: {method: probe}}
fusefl_fig_spurious:
  title: Spurious features
  caption: Accuracy on clean images, when some clients’ images are stamped with a shape for each class.
  parts:
    - {study: fusefl_spurious, kind: line, x: spurious_clients, hue: [method, fusefl.stages], col: [dataset, alpha]}
fusefl_fig_bytes:
  title: Accuracy against bytes
  caption: What all clients together send and receive under each method, on FuseFL’s set-up.
  parts:
    - {study: fusefl_costs, kind: scatter, x: [upload_bytes, total_bytes], hue: method, col: [dataset, alpha]}
fusefl_table2:
  title: FuseFL Table 2
  caption: Test accuracy (%) by method, dataset and skew.
  note: >-
    Co-Boosting is not in the paper. Its published rows for one-shot averaging and the four other
    students equal those of DENSE’s own Table 1 (Zhang et al., 2022), so they probably come from
    other clients than its ensemble and FuseFL rows.
  studies: [fusefl_datasets]
fusefl_table3:
  title: FuseFL Table 3
  caption: Test accuracy (%) by adapter, with clients of one depth or of mixed depths.
  studies: [fusefl_depths]
fusefl_table_ablation:
  title: Fusion or calibration
  caption: FuseFL by its number of stages K. With one, nothing is fused.
  parts:
    - {study: fusefl_ablation, kind: table, y: [accuracy, change], row: [dataset, alpha, fusefl.stages],
       col: fusefl.calibrate, baseline: {fusefl.stages: 1}, where: {method: fusefl}}
fusefl_table_costs:
  title: Costs
  caption: What each method sends, keeps and computes, summed over the clients.
  note: MACs are counted multiply-adds. Training leaves out the server’s work.
  parts:
    - {study: fusefl_costs, kind: table, row: [dataset, alpha, method],
       y: [accuracy, upload_bytes, download_bytes, rounds, parameters, inference_macs, training_macs]}

# Past both papers: the studies of beyond.yaml and privacy.yaml.
beyond_fig_families:
  title: Which method when
  caption: Accuracy against cost. Each method has its own recipe, and only the head starts from ImageNet.
  parts: [{study: families, kind: scatter, x: [total_bytes, training_macs], hue: method, col: alpha}]
beyond_fig_heads:
  title: Closed-form heads
  caption: What richer features gain, and what they cost to upload.
  parts: [{study: head_features, kind: scatter, x: upload_bytes, hue: features, col: method}]
beyond_fig_privacy:
  title: Private heads
  caption: Accuracy against the ε of each client’s upload. Every client adds its own noise.
  parts: [{study: privacy, kind: line, x: gaussian_head.epsilon, hue: clients, col: [backbone, method]}]
beyond_fig_soups:
  title: Soups
  caption: The diversity term together with affinity.
  parts:
    - &arms {study: soups, kind: line, x: soup, y: [accuracy, change], hue: method, col: alpha, baseline: {soup: base}}
beyond_fig_pretraining:
  title: Pre-training with GroupNorm
  caption: Starting weights whose norms are kept, against ones whose norms are reset.
  parts: [{<<: *arms, study: own_pretraining, x: weights, baseline: {weights: random}}]
beyond_fig_checkpoints:
  title: Learned checkpoints
  caption: Which checkpoint each client uploads.
  parts: [{<<: *arms, study: learned_checkpoints, x: checkpoint, baseline: {checkpoint: final}}]
beyond_fig_regularizers:
  title: One-shot regularizers
  caption: Kept norms, rescaled weights, and losses that leave absent classes alone.
  parts: [{<<: *arms, study: oneshot_regularizers, x: regularizer, baseline: {regularizer: base}}]
