"""A function for each verb. Only `check`, `predict` and `export` compute in this process."""
