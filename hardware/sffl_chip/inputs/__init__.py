"""From files and arrays to the bytes that a network takes. Training and deployment share this."""
