"""Chat messages, and the models that answer them."""
