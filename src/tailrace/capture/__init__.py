"""Following a partition's log into its track of the journal."""
