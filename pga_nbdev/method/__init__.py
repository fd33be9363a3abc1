"""The metric on arrays, and its kernels."""
