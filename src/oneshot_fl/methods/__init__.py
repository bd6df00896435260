"""Ways to combine clients. Each file has one `run`, registered in `config.methods`."""
