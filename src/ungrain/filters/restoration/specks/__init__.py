"""Removes specks and hairs that last one frame."""
