"""`python -m rankwatch` is the `rankwatch` command."""

from rankwatch._installation import rankwatch

rankwatch()
