"""Multi-layered gradient boosting: the algorithm, its settings and its adapter."""
