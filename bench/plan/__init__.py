"""From a request to jobs. Every mistake that can be seen before training is raised here."""
