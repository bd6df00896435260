"""Effects of Pre-Training on One-Shot Federated Learning (Limozin, 2025)."""
