"""Tables, plots, pages and files of recommendations."""
