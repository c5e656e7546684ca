"""Plain data: experiments, claims, metrics, settings and jobs."""
