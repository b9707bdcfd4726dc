"""From a single-pixel camera's readings to pictures. Only `decoding` needs torch."""
