"""Tasks: data, a model, a loss and a metric. This package knows no method."""
