"""What runs in the window's worker processes. None of it imports Qt, and the window imports only `serving`."""
