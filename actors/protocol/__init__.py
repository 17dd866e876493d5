"""What is stored and what is sent: values, records, messages and the link that carries them."""
