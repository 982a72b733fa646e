"""New recordings from parts of others."""
