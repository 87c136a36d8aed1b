"""Timings beside other libraries, each as a ratio measured in one run."""
