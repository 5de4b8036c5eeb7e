"""The network with float weights, which rounds itself into a Circuit."""
