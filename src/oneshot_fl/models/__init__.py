"""The networks, their faster layers and C kernels, and published weights."""
