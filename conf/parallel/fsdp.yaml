# The ranks share one copy of the weights, gradients and optimiser state.
layout: fsdp
