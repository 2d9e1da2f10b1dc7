"""Makes training pairs: clean scenes from pictures, and the noise of sensors, film and codecs."""
