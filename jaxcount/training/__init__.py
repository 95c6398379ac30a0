"""Training: data loading, losses, the multi-stage trainer, checkpoints and run directories."""
