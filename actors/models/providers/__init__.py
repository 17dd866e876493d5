"""Servers that speak one of OpenAI's two APIs."""
