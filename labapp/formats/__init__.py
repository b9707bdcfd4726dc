"""One reader and one writer for each kind of file. Import its modules by name, so that capturing stays light."""
