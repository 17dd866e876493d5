"""What is run, and when."""
