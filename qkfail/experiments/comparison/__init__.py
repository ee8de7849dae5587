"""The study that compares kernels: alignment, the choice of C, and learning curves."""
