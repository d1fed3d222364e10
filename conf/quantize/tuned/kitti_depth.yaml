# Texas Instruments' quantisation for KITTI.
# In a file of its own, so that these values vanish with quantize=none.
mode: qat
scheme: pact2
