"""`opwright test`: checks a project's kernels against its declarations and its reference.py."""
