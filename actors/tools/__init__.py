"""What a model may call: functions, memory, knowledge and MCP servers."""
