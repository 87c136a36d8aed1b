"""The stress lab: models × threats × levels × seeds."""
