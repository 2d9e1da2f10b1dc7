"""Private: the denoising filters, which take and return frames on a device."""
