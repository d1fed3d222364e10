# Gate the final metrics and the last epoch's loss.
mode: full_accuracy
