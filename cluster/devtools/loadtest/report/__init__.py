"""A test's figures, the verdict on them, and the JSON and HTML files that hold both.

It works from the `plan` and from finished measurements, and uses neither `load` nor `measure`.
"""
