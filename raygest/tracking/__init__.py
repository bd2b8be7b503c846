"""Everything that touches MLflow: runs and the registry."""
