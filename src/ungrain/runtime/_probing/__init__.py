"""Finding the devices, and testing that they work."""
