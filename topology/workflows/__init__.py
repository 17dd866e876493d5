"""A workflow, its steps and the containers that hold them."""
