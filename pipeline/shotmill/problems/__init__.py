"""What is decoded: models, and the circuits and files that they come from."""
