"""Each step between an image and the network, and back, once. It needs neither torch nor nnU-Net."""
