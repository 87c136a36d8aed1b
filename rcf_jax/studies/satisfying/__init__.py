"""Satisfaction in place of clicks: row weights that are learned from behaviour."""
