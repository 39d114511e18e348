"""From a project to its libraries: toolchains, the ninja plan, and reading what was linked."""
