"""What a job needs from its machine: locks, signals, GPUs, the network. Computes no result."""
