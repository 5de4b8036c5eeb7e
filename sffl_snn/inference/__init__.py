"""Using a finished network: testing, predicting, recording, and simulating it in Lava."""
