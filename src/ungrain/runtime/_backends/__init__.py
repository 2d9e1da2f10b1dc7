"""One backend for each kind of device."""
