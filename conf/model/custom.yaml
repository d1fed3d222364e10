# Any module of yours: model=custom model._target_=mine.Net +model.width=32
_target_: ???
