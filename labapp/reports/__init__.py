"""Pages of pictures, each one HTML file with nothing to load from elsewhere."""
