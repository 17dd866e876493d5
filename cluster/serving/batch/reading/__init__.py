"""Reads a batch's input, as JSON Lines or CSV, in the forms that people and spreadsheets save.

`files.read` gives a `Row` or a `BadRow` for each record. It uses only `actors`, for errors and to check
values.
"""
