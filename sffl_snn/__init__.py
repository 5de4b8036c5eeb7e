"""Spiking networks that learn from their own noise."""
