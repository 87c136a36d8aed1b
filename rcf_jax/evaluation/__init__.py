"""Ranking held-out rows and summarising the result."""
