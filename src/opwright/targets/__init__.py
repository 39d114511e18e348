"""Target names and their dialects, what runs where, and what this machine has."""
