"""What a user's code implements: a task, a data set, a callback, a parallel plan."""
