mode: ptq
