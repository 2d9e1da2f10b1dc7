"""Private: frames in and out of files. Nothing here knows of devices, and y4m needs no PyAV."""
