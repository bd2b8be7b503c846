"""Everything that touches Ray: the cluster, Data streams, and Train under Tune."""
