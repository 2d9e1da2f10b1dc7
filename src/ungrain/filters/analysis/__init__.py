"""Motion estimation, scene detection and noise estimation."""
