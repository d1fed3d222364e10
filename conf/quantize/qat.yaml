mode: qat
