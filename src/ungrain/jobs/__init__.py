"""Private: whole jobs from file to file, with reading, filtering and writing overlapped."""
