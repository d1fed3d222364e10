# Any data set of yours: dataset=custom dataset._target_=mine.Photos +dataset.root=DIR
_target_: ???
