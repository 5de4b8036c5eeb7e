"""The files of other libraries. Each needs the optional extra `nir`."""
