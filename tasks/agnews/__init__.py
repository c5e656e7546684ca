"""AG News topic classification (Zhang, Zhao and LeCun, 2015)."""
