"""Experiments over seeds, their figures, and the report."""
