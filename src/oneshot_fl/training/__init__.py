"""The training loop and its optimizers, clients and servers, devices and CUDA graphs."""
