"""From chunks to gradients: training loops, buffers and learners."""
