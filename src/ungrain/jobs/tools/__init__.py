"""The commands beside denoising: measure, preview, demo and tune."""
