mode: full_accuracy
