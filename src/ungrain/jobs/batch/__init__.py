"""Many files into one folder, with one start-up."""
