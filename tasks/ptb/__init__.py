"""Word-level language modelling on the Penn Treebank (Marcus et al., 1993; Mikolov's version)."""
