"""One module for each job of the command line. `conjugauge.cli` loads only the one it needs."""
