"""The one reading and writing layer, for conversion, training and prediction. It needs neither torch nor nnU-Net."""
