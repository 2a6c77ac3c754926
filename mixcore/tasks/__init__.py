"""What is being learned. A task gives the loop its batches, its loss and its metrics."""
