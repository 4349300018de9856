"""How operators become sequences of kernels, on either kind of device."""
