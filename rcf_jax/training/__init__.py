"""The one loop, the phases it runs, checkpoints and devices."""
