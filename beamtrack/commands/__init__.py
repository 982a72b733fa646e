"""One module per command. Each imports its library when it runs, to keep `--help` quick."""
