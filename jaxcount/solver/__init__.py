"""The robust multi-task learning (RMTL) solver."""
