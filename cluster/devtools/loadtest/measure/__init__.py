"""What the runs took, and what the processes did meanwhile."""
