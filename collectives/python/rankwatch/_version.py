# The commands and the wheel take their version from this line too.
__version__ = "0.1.0"
