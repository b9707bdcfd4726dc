"""The mathematics: arrays in, arrays out. Import its modules by name, since some need torch and others must not."""
