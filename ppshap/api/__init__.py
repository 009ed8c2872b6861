"""The public functions. They read their arguments, and hand the work on."""
