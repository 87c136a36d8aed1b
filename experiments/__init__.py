"""The command-line binaries: flags in, one library call, results out."""
