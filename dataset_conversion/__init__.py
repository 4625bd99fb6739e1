"""From downloads and folders to nnU-Net's raw format."""
