//! Reads what Check and Explain need of a cluster.
