"""Fits the networks in `ungrain/filters/collaborative/gains`. See docs/quality.md."""
