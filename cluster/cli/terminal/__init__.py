"""What the commands print, and the prompts that they read.

Answers go to stdout, and progress and problems to stderr. These modules may use the types of any layer below,
but start and change no run.
"""
