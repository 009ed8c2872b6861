"""Functions outside torch, whose runs are counted, kept and imitated."""
