"""Learned decoders behind one interface. Needs torch."""
