"""One module for each group of routes.

A route reaches runs and sessions through `runtime_of`, which confines it to the caller's tenant. Routes may
use the gateway's other modules, except `app` and `server`.
"""
