"""Move trained convolutional networks between Keras and PyTorch."""
