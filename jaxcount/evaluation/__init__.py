"""Few-shot evaluation, score tables and reports."""
