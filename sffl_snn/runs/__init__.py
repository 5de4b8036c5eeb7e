"""Making a run, and keeping it in a folder."""
