"""Pages, tables, figures and the formats of predictions."""
