"""Bridges to other tools. Each module needs the optional extra of the same name."""
