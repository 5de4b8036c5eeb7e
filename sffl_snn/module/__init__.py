"""A trained network as an ordinary torch module with snnTorch's neurons, and the way back."""

from sffl_snn.module.classifier import SpikingClassifier

__all__ = ["SpikingClassifier"]
