"""The event-driven CPU engine."""
