"""What a deployment needs, without torch: the Circuit, Lava, and chip budgets."""
