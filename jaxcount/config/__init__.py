"""The training config: its schema, and loading from TOML."""
