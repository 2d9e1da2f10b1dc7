"""Steadies brightness and colour that flutter from frame to frame."""
