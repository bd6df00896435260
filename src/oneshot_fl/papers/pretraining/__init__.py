"""Effects of Pre-Training on One-Shot Federated Learning (Limozin, 2025)."""

TARGETS = {
    "pretraining_fig1": ["heterogeneity"],
    "pretraining_fig2": ["model_size"],
    "pretraining_fig3": ["model_size"],
    "pretraining_fig4": ["regularization"],
    "pretraining_fig5": ["checkpoints"],
    "pretraining_fig6": ["checkpoints"],
    "pretraining_table1": ["model_size", "resnet8"],
    "pretraining_table2": ["affinity"],
    "pretraining_table3": ["checkpoints"],
    "pretraining_table4": ["checkpoints"],
    "pretraining_table5": ["regularization"],
}
