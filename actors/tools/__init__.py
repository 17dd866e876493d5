"""What a model may call: functions, memory, knowledge and MCP servers.

A tool knows its schema and how to run. The loop that calls it is in `agents`, which this package may not
use. It may use `api` and `models`.
"""
