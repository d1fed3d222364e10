mode: epoch_accuracy
