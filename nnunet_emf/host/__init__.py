"""What nnU-Net finds by name, and the calls to its commands."""
