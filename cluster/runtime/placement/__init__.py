"""Which hosts there should be, and on which nodes. There is no I/O here."""
