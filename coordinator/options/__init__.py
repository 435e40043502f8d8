"""Where a run's sites are: nodes to reach, a study file, or sites to simulate."""
