"""A rank's collectives with the other ranks, and its link to the supervisor."""
