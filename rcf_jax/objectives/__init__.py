"""Losses, kept per interaction so that wrappers can weigh them."""
