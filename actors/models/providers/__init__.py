"""Models on servers that speak one of OpenAI's two APIs, Chat Completions and Responses.

Only `http` does I/O, and the rest builds requests and reads replies. They may use the rest of `models`,
which never imports them.
"""
