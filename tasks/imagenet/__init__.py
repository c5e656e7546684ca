"""ImageNet (Russakovsky et al., 2015), or its ten Imagenette classes."""
