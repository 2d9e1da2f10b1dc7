"""The collaborative filter: grouping along trajectories, 3D DCT shrinkage and aggregation."""
