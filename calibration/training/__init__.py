"""The one training loop, and the scenes and benches that it draws from. Needs torch."""
