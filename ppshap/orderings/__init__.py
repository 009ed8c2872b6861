"""Who arrives first: Algorithm 3's weights over orderings, without ever listing the orderings."""
