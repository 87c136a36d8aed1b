"""Jobs that fit and test models, and keep their results in a folder."""
