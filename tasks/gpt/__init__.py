"""Language modelling with a small decoder, for one pass over any text."""
