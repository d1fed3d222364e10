# Gate the first epoch of the full schedule.
mode: epoch_accuracy
