"""The figures, the verdict on them, and the files that hold both."""
