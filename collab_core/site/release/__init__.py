"""The one step from a sum to what leaves a site: the budget, the noise and the masks."""
