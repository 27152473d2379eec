"""What `./dev` runs. Standard library only, and Python 3.8 or later."""
