"""Which encoder writes the video, and with which options."""
