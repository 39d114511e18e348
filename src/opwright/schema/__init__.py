"""Declarations: the model, how it is read, and how shapes are solved."""
