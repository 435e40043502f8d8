"""How a simulation's sites are made, and what only a simulation knows of them."""
