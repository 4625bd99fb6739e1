"""What the product asks of the operating system: files, cores and the terminal."""
