"""The ED loss and the two phases of training."""
