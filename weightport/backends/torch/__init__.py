"""PyTorch: read its files and modules, emit its source, run it."""
