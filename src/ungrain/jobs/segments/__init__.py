"""A job as ranges of frames, which one process, several devices or a cluster saves as parts that are then joined."""
