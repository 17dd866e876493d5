"""What runs on a host: actors, their context, mailboxes and replay."""
