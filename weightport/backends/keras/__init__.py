"""Keras: read its files and models, emit its source, run it."""
