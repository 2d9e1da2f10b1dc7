"""The streams beside the video, copied or converted into an output container."""
