"""Finding, debugging and replaying the ops of an installed package."""
