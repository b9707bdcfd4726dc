"""Devices as their drivers see them, protocol and quirks included, all looking into a simulated bench."""
