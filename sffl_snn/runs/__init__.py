"""The Python API: train a run, save and load it, and use it."""
