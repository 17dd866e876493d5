"""The caller's side: following runs, answering their pauses, and reading journals as results and events.

It reaches the state actor only through `protocol`, and never opens a store or runs an actor.
"""
