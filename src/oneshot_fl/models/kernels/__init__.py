"""C kernels for fp32 on one CPU thread. Each has a twin in plain torch, which runs elsewhere."""
