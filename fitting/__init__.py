"""Fits the networks in `ungrain/filters/gains`. See docs/quality.md."""
