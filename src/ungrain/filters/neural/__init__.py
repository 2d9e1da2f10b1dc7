"""The convolutional network that refines the collaborative pass."""
