"""What every model shares: its input, its interface, its file, and the list of kinds."""
