"""Files of bare frames: y4m, raw and images."""
