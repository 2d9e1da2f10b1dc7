"""Chains of convolutions, in a form for tensor cores, one for the CPU, and a portable one for every other GPU."""
