"""The C++ and Python text that a build generates from declarations."""
