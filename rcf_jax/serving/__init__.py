"""The fitted model: recommend, predict, save and restore."""
