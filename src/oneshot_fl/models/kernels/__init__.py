"""C kernels for one CPU thread. Each has a twin in plain torch, which runs elsewhere."""
