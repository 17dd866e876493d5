"""What runs in each host process: mailboxes, a task for each message, and that message's journal.

It knows nothing of actors. It hands each message, with its journal, to an `Application`, which `api`
supplies. It may use only `protocol`.
"""
