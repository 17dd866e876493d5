"""What is stored and what is sent: values, records, messages and the link that carries them.

Hosts, the state actor and clients all speak it. It may use only `errors`.
"""
