"""A rank's device, its collectives with the other ranks, and its link to the supervisor."""
