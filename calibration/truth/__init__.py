"""Truth from the bench itself: slit scans, spectrometer readings, and whether the scene kept still. Needs no torch."""
