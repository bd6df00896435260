"""ResNets with torchvision's parameter names, their layer order, and their weights."""
