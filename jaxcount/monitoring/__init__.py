"""Live monitoring: counts cameras, raises alerts and serves their status."""
